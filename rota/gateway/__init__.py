"""The HTTP API. It answers reads from the views, and passes writes on to the controller."""

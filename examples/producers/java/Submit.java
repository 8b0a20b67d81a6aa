// Submits one command to Rota, and waits for its job's end.
//
//   mvn -q dependency:copy-dependencies -DoutputDirectory=lib
//   java -cp 'lib/*' Submit.java client.properties SCHEMAS CLUSTER PRODUCER COMMAND

import java.io.File;
import java.io.FileReader;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.UUID;
import org.apache.avro.Schema;
import org.apache.avro.SchemaNormalization;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.generic.GenericRecordBuilder;
import org.apache.avro.message.BinaryMessageDecoder;
import org.apache.avro.message.BinaryMessageEncoder;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

public class Submit {
  public static void main(String[] args) throws Exception {
    var settings = new Properties();
    settings.load(new FileReader(args[0]));
    settings.put("isolation.level", "read_committed");
    String schemas = args[1], cluster = args[2], producerName = args[3];

    // An event begins with C3 01 and its schema's fingerprint.
    Map<Long, BinaryMessageDecoder<GenericRecord>> decoders = new HashMap<>();
    for (var name : List.of("RequestAccepted", "RequestRefused", "JobCompleted")) {
      var schema = load(schemas, name);
      decoders.put(
          SchemaNormalization.parsingFingerprint64(schema),
          new BinaryMessageDecoder<>(GenericData.get(), schema));
    }

    var schema = load(schemas, "ProducerRequest");
    var requestId = UUID.randomUUID().toString();
    var request =
        new GenericRecordBuilder(schema).set("request_id", requestId).set("command", args[4]).build();
    var encoded = new BinaryMessageEncoder<>(GenericData.get(), schema).encode(request).array();

    var events = new TopicPartition(cluster + ".events", 0);
    var bytesIn = new ByteArrayDeserializer();
    var bytesOut = new ByteArraySerializer();
    try (var consumer = new KafkaConsumer<>(settings, bytesIn, bytesIn);
        var producer = new KafkaProducer<>(settings, bytesOut, bytesOut)) {
      consumer.assign(List.of(events));
      consumer.seek(events, consumer.endOffsets(List.of(events)).get(events));
      producer.send(new ProducerRecord<>(cluster + ".requests." + producerName, encoded)).get();

      Object jobId = null;
      while (true) {
        for (var record : consumer.poll(Duration.ofSeconds(1))) {
          long fingerprint = ByteBuffer.wrap(record.value()).order(ByteOrder.LITTLE_ENDIAN).getLong(2);
          if (!decoders.containsKey(fingerprint)) {
            continue;
          }
          var event = decoders.get(fingerprint).decode(record.value());
          var type = event.getSchema().getName();
          boolean answersUs = event.get("request_id").toString().equals(requestId);
          if (type.equals("RequestRefused") && answersUs) {
            System.err.println("refused: " + event.get("reason"));
            System.exit(1);
          } else if (type.equals("RequestAccepted") && answersUs) {
            jobId = event.get("job_id");
          } else if (type.equals("JobCompleted") && event.get("job_id").equals(jobId)) {
            System.out.printf("job %s %s %s%n", jobId, event.get("state"), event.get("exit_code"));
            return;
          }
        }
      }
    }
  }

  static Schema load(String directory, String name) throws IOException {
    return new Schema.Parser().parse(new File(directory, name + ".avsc"));
  }
}

// Submits one command to Rota, and waits for its job's end.
//
//	go run . BROKER SCHEMAS CLUSTER PRODUCER COMMAND
package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/linkedin/goavro/v2"
	"github.com/twmb/franz-go/pkg/kgo"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	broker, schemas, cluster, producer, command := os.Args[1], os.Args[2], os.Args[3], os.Args[4], os.Args[5]
	load := func(name string) *goavro.Codec {
		return must(goavro.NewCodec(string(must(os.ReadFile(filepath.Join(schemas, name+".avsc"))))))
	}

	// An event begins with C3 01 and its schema's fingerprint.
	codecs, names := map[uint64]*goavro.Codec{}, map[uint64]string{}
	for _, name := range []string{"RequestAccepted", "RequestRefused", "JobCompleted"} {
		codec := load(name)
		codecs[codec.Rabin], names[codec.Rabin] = codec, name
	}

	client := must(kgo.NewClient(
		kgo.SeedBrokers(broker),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.ConsumeTopics(cluster+".events"),
		kgo.ConsumeResetOffset(kgo.NewOffset().AfterMilli(time.Now().Add(-time.Minute).UnixMilli())),
	))
	defer client.Close()

	requestID := rand.Text()
	request := map[string]any{"request_id": requestID, "command": command}
	encoded := must(load("ProducerRequest").SingleFromNative(nil, request))
	ctx := context.Background()
	must(client.ProduceSync(ctx, &kgo.Record{Topic: cluster + ".requests." + producer, Value: encoded}).First())

	var jobID any
	for {
		fetches := client.PollFetches(ctx)
		for _, record := range must(fetches.Records(), fetches.Err()) {
			fingerprint, _, _ := goavro.FingerprintFromSOE(record.Value)
			if codecs[fingerprint] == nil {
				continue
			}
			decoded, _, err := codecs[fingerprint].NativeFromSingle(record.Value)
			event := must(decoded, err).(map[string]any)
			switch name, answersUs := names[fingerprint], event["request_id"] == requestID; {
			case name == "RequestRefused" && answersUs:
				log.Fatal("refused: ", event["reason"])
			case name == "RequestAccepted" && answersUs:
				jobID = event["job_id"]
			case name == "JobCompleted" && event["job_id"] == jobID:
				fmt.Println("job", jobID, event["state"], event["exit_code"])
				return
			}
		}
	}
}

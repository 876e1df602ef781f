// Command rebatch treats OTLP requests as the OpenTelemetry Collector's batching and its gRPC
// exporter do, with the Collector's own code: it merges them under a new dictionary, and sends that.
//
//	rebatch ADDRESS TOKEN REQUEST_FILE...
package main

import (
	"context"
	"log"
	"os"

	"go.opentelemetry.io/collector/pdata/pprofile/pprofileotlp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/metadata"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func read(path string) pprofileotlp.ExportRequest {
	bytes, err := os.ReadFile(path)
	check(err)
	request := pprofileotlp.NewExportRequest()
	check(request.UnmarshalProto(bytes))
	return request
}

func main() {
	merged := read(os.Args[3])
	for _, path := range os.Args[4:] {
		check(read(path).Profiles().MergeTo(merged.Profiles()))
	}
	plain := grpc.WithTransportCredentials(insecure.NewCredentials())
	connection, err := grpc.NewClient(os.Args[1], plain, grpc.WithNoProxy())
	check(err)
	ctx := metadata.AppendToOutgoingContext(context.Background(), "authorization", "Bearer "+os.Args[2])
	_, err = pprofileotlp.NewGRPCClient(connection).Export(ctx, merged, grpc.UseCompressor(gzip.Name))
	check(err)
}

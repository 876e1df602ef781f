// Command collector runs the OpenTelemetry Collector's OTLP receiver, and prints a line of JSON for
// each request that reaches it.
//
//	collector RECEIVER_CONFIG_AS_JSON MOOD_FILE
//
// The word in MOOD_FILE says how the pipeline behind the receiver treats a request: see [answer].
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"sync"
	"time"

	"go.opentelemetry.io/collector/client"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer/consumererror"
	"go.opentelemetry.io/collector/consumer/xconsumer"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pprofile"
	"go.opentelemetry.io/collector/receiver"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	"go.opentelemetry.io/collector/receiver/xreceiver"
	metrics "go.opentelemetry.io/otel/metric/noop"
	traces "go.opentelemetry.io/otel/trace/noop"
	"go.uber.org/zap"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
)

type request struct {
	Mood          string    `json:"mood"`
	UnixMillis    int64     `json:"unix_millis"`
	Authorization []string  `json:"authorization"`
	Profiles      []profile `json:"profiles"`
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func answer(ctx context.Context, seen request) error {
	switch seen.Mood {
	case "accept":
		return nil
	case "slow":
		time.Sleep(time.Second)
		return nil
	case "hang":
		<-ctx.Done()
		return ctx.Err()
	case "unavailable":
		return errors.New("the queue is full")
	case "throttle":
		later := &errdetails.RetryInfo{RetryDelay: durationpb.New(3 * time.Second)}
		return must(status.New(codes.ResourceExhausted, "slow down").WithDetails(later)).Err()
	case "unauthenticated":
		return status.Errorf(codes.Unauthenticated, "nobody knows %s", seen.Authorization)
	case "reject":
		return consumererror.NewPermanent(status.Error(codes.InvalidArgument, "too old"))
	}
	panic(seen.Mood)
}

type host struct{}

func (host) GetExtensions() map[component.ID]component.Component { return nil }

func main() {
	factory := otlpreceiver.NewFactory().(xreceiver.Factory)
	config, keys := factory.CreateDefaultConfig(), map[string]any{}
	check(json.Unmarshal([]byte(os.Args[1]), &keys))
	check(confmap.NewFromStringMap(keys).Unmarshal(config))

	var output sync.Mutex
	pipeline := must(xconsumer.NewProfiles(func(ctx context.Context, data pprofile.Profiles) error {
		seen := request{
			Mood:          string(must(os.ReadFile(os.Args[2]))),
			UnixMillis:    time.Now().UnixMilli(),
			Authorization: client.FromContext(ctx).Metadata.Get("authorization"),
			Profiles:      decode(data),
		}
		output.Lock()
		check(json.NewEncoder(os.Stdout).Encode(seen))
		output.Unlock()
		return answer(ctx, seen)
	}))
	settings := receiver.Settings{
		ID: component.NewID(factory.Type()),
		TelemetrySettings: component.TelemetrySettings{
			Logger:         zap.NewNop(),
			MeterProvider:  metrics.NewMeterProvider(),
			TracerProvider: traces.NewTracerProvider(),
			Resource:       pcommon.NewResource(),
		},
	}
	ctx := context.Background()
	check(must(factory.CreateProfiles(ctx, settings, config, pipeline)).Start(ctx, host{}))
	fmt.Fprintln(os.Stderr, "listening")
	select {}
}

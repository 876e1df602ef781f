// Command grafana makes the calls of Grafana's Pyroscope data source and of profilecli, with the
// client library that they use, and prints what it understood as JSON.
//
//	grafana URL TOKEN
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"os"
	"time"

	"connectrpc.com/connect"
	querierv1 "github.com/grafana/pyroscope/api/gen/proto/go/querier/v1"
	"github.com/grafana/pyroscope/api/gen/proto/go/querier/v1/querierv1connect"
	typesv1 "github.com/grafana/pyroscope/api/gen/proto/go/types/v1"
	"google.golang.org/protobuf/proto"
)

const cpu = "process_cpu:cpu:nanoseconds:cpu:nanoseconds"

// basicAuth is the data source's setting of that name.
type basicAuth struct {
	password string
	next     http.RoundTripper
}

func (auth basicAuth) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.SetBasicAuth("grafana", auth.password)
	return auth.next.RoundTrip(request)
}

func client(password string, transport *http.Transport, options ...connect.ClientOption) querierv1connect.QuerierServiceClient {
	web := &http.Client{Transport: basicAuth{password, transport}}
	return querierv1connect.NewQuerierServiceClient(web, os.Args[1], options...)
}

type method[Q, A any] func(context.Context, *connect.Request[Q]) (*connect.Response[A], error)

func try[Q, A any](call method[Q, A], request *Q) (*connect.Response[A], error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	return call(ctx, connect.NewRequest(request))
}

func ask[Q, A any](call method[Q, A], request *Q) *A {
	response, err := try(call, request)
	if err != nil {
		log.Fatalf("%T: %v", request, err)
	}
	return response.Msg
}

func refusal[Q, A any](call method[Q, A], request *Q) string {
	_, err := try(call, request)
	return fmt.Sprint(err)
}

// row is a row of the frame that Grafana gives its flame graph panel.
type row struct {
	Level int    `json:"level"`
	Value int64  `json:"value"`
	Self  int64  `json:"self"`
	Label string `json:"label"`
}

// rows lists the nodes depth first. Like Grafana, it knows a parent only by its interval.
func rows(graph *querierv1.FlameGraph) []row {
	var all []row
	read, ends := make([]int, len(graph.Levels)), make([]int64, len(graph.Levels))
	var within func(level int, from, to int64)
	within = func(level int, from, to int64) {
		for level < len(graph.Levels) && read[level] < len(graph.Levels[level].Values) {
			node := graph.Levels[level].Values[read[level]:]
			start := ends[level] + node[0]
			if start < from || start+node[1] > to {
				return
			}
			read[level], ends[level] = read[level]+4, start+node[1]
			all = append(all, row{level, node[1], node[2], graph.Names[node[3]]})
			within(level+1, start, start+node[1])
		}
	}
	within(0, 0, graph.Total)
	return all
}

func main() {
	grafana := client(os.Args[2], &http.Transport{})
	start, end := time.Now().Add(-time.Hour).UnixMilli(), time.Now().Add(time.Minute).UnixMilli()
	stacks := func(selector string) *querierv1.SelectMergeStacktracesRequest {
		return &querierv1.SelectMergeStacktracesRequest{ProfileTypeID: cpu, LabelSelector: selector, Start: start, End: end}
	}
	graph := ask(grafana.SelectMergeStacktraces, stacks("{}"))

	cleartext := &http.Transport{Protocols: new(http.Protocols)}
	cleartext.Protocols.SetUnencryptedHTTP2(true)
	for name, other := range map[string]querierv1connect.QuerierServiceClient{
		"JSON":   client(os.Args[2], &http.Transport{}, connect.WithProtoJSON()),
		"gzip":   client(os.Args[2], &http.Transport{}, connect.WithSendGzip()),
		"HTTP/2": client(os.Args[2], cleartext),
		"gRPC":   client(os.Args[2], cleartext, connect.WithGRPC()),
	} {
		if !proto.Equal(ask(other.SelectMergeStacktraces, stacks("{}")), graph) {
			log.Fatalf("the flame graph differs with %s", name)
		}
	}

	asPprof, byTrace := stacks("{}"), stacks("{}")
	asPprof.Format = querierv1.ProfileFormat_PROFILE_FORMAT_PPROF
	byTrace.TraceIdSelector = []string{"0123456789abcdef0123456789abcdef"}
	totals := map[string]int64{}
	for _, kind := range ask(grafana.ProfileTypes, &querierv1.ProfileTypesRequest{}).ProfileTypes {
		request := stacks("{}")
		request.ProfileTypeID = kind.ID
		totals[kind.ID] = ask(grafana.SelectMergeStacktraces, request).Flamegraph.GetTotal()
	}
	all := []string{"{}"}
	report := map[string]any{
		"health": ask(grafana.ProfileTypes, &querierv1.ProfileTypesRequest{Start: 1000, End: 4000}).ProfileTypes,
		"types":  ask(grafana.ProfileTypes, &querierv1.ProfileTypesRequest{}).ProfileTypes,
		"names":  ask(grafana.LabelNames, &typesv1.LabelNamesRequest{Matchers: all, Start: start, End: end}).Names,
		"values": ask(grafana.LabelValues, &typesv1.LabelValuesRequest{Name: "process", Matchers: all, Start: start, End: end}).Names,
		"rows":   rows(graph.Flamegraph),
		"totals": totals,
		"empty":  ask(grafana.SelectMergeStacktraces, stacks(`{service_name="none"}`)).Flamegraph,
		"series": ask(grafana.SelectSeries, &querierv1.SelectSeriesRequest{
			ProfileTypeID: cpu, LabelSelector: "{}", Start: start, End: end, Step: 15,
			GroupBy: []string{"service_name"}, ExemplarType: typesv1.ExemplarType_EXEMPLAR_TYPE_NONE,
		}).Series,
		"pprof": ask(grafana.SelectMergeStacktraces, asPprof).Pprof.Profile,
		"diff":  ask(grafana.Diff, &querierv1.DiffRequest{Left: stacks(`{process="none"}`), Right: stacks("{}")}).Flamegraph,
		"refusals": []string{
			refusal(grafana.SelectMergeStacktraces, stacks("{a=b}")),
			refusal(grafana.SelectMergeStacktraces, byTrace),
			refusal(grafana.SelectMergeSpanProfile, &querierv1.SelectMergeSpanProfileRequest{}),
			refusal(grafana.SelectHeatmap, &querierv1.SelectHeatmapRequest{}),
			refusal(client("wrong", &http.Transport{}).ProfileTypes, &querierv1.ProfileTypesRequest{}),
		},
	}
	if err := json.NewEncoder(os.Stdout).Encode(report); err != nil {
		log.Fatal(err)
	}
}

// Checks the dashboards that its arguments name against Grafana's schema.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/grafana/grafana-foundation-sdk/go/cog"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/grafanapyroscope"
	"github.com/grafana/grafana-foundation-sdk/go/prometheus"
	"github.com/grafana/grafana-foundation-sdk/go/stat"
	"github.com/grafana/grafana-foundation-sdk/go/table"
	"github.com/grafana/grafana-foundation-sdk/go/timeseries"
)

func main() {
	// The options of panels, and the queries, are checked only for the types that are registered.
	runtime := cog.NewRuntime()
	runtime.RegisterPanelcfgVariant(stat.VariantConfig())
	runtime.RegisterPanelcfgVariant(table.VariantConfig())
	runtime.RegisterPanelcfgVariant(timeseries.VariantConfig())
	runtime.RegisterDataqueryVariant(prometheus.VariantConfig())
	pyroscope := grafanapyroscope.VariantConfig()
	pyroscope.Identifier = "grafana-pyroscope-datasource"
	runtime.RegisterDataqueryVariant(pyroscope)

	for _, path := range os.Args[1:] {
		if err := check(path); err != nil {
			fmt.Fprintf(os.Stderr, "%s: %v\n", path, err)
			os.Exit(1)
		}
	}
}

func check(path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	// On success this returns an empty list of faults, which is not nil, and leaves parts out.
	err = new(dashboard.Dashboard).UnmarshalJSONStrict(text)
	var faults cog.BuildErrors
	if err != nil && (!errors.As(err, &faults) || len(faults) > 0) {
		return err
	}
	var parsed dashboard.Dashboard
	if err := json.Unmarshal(text, &parsed); err != nil {
		return err
	}
	return parsed.Validate()
}

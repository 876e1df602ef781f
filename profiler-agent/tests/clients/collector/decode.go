package main

import (
	"log"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pprofile"
)

type profile struct {
	ID         string         `json:"id"`
	Type       []string       `json:"type"`
	Period     int64          `json:"period"`
	UnixNanos  uint64         `json:"unix_nanos"`
	Resource   map[string]any `json:"resource"`
	Attributes map[string]any `json:"attributes"`
	Samples    []sample       `json:"samples"`
	// By their indexes in the dictionary.
	Locations map[int32]location `json:"locations"`
}

type sample struct {
	Stack  []int32 `json:"stack"`
	Values []int64 `json:"values"`
}

type location struct {
	Functions  []string       `json:"functions"`
	Address    uint64         `json:"address"`
	File       string         `json:"file"`
	Mapping    map[string]any `json:"mapping"`
	Attributes map[string]any `json:"attributes"`
}

type dictionary struct{ pprofile.ProfilesDictionary }

func (d dictionary) text(index int32) string { return d.StringTable().At(int(index)) }

func (d dictionary) attributes(indexes pcommon.Int32Slice) map[string]any {
	all := map[string]any{}
	for _, index := range indexes.All() {
		attribute := d.AttributeTable().At(int(index))
		all[d.text(attribute.KeyStrindex())] = attribute.Value().AsRaw()
	}
	return all
}

func (d dictionary) location(index int32) location {
	at := d.LocationTable().At(int(index))
	mapping := d.MappingTable().At(int(at.MappingIndex()))
	found := location{
		Address:    at.Address(),
		File:       d.text(mapping.FilenameStrindex()),
		Mapping:    d.attributes(mapping.AttributeIndices()),
		Attributes: d.attributes(at.AttributeIndices()),
	}
	for _, line := range at.Lines().All() {
		function := d.FunctionTable().At(int(line.FunctionIndex()))
		found.Functions = append(found.Functions, d.text(function.NameStrindex()))
	}
	return found
}

func (d dictionary) profile(sent pprofile.Profile, resource pcommon.Resource) profile {
	found := profile{
		ID:         sent.ProfileID().String(),
		Period:     sent.Period(),
		UnixNanos:  uint64(sent.Time()),
		Resource:   resource.Attributes().AsRaw(),
		Attributes: d.attributes(sent.AttributeIndices()),
		Locations:  map[int32]location{},
	}
	for _, kind := range []pprofile.ValueType{sent.SampleType(), sent.PeriodType()} {
		found.Type = append(found.Type, d.text(kind.TypeStrindex()), d.text(kind.UnitStrindex()))
	}
	for _, one := range sent.Samples().All() {
		stack := d.StackTable().At(int(one.StackIndex())).LocationIndices().AsRaw()
		found.Samples = append(found.Samples, sample{stack, one.Values().AsRaw()})
		for _, index := range stack {
			if _, known := found.Locations[index]; !known {
				found.Locations[index] = d.location(index)
			}
		}
	}
	return found
}

// decode ends the program at a bad index, or at a table that does not start with its empty value.
func decode(data pprofile.Profiles) (all []profile) {
	d := dictionary{data.Dictionary()}
	if d.text(0) != "" ||
		!d.MappingTable().At(0).Equal(pprofile.NewMapping()) ||
		!d.LocationTable().At(0).Equal(pprofile.NewLocation()) ||
		!d.FunctionTable().At(0).Equal(pprofile.NewFunction()) ||
		!d.LinkTable().At(0).Equal(pprofile.NewLink()) ||
		!d.AttributeTable().At(0).Equal(pprofile.NewKeyValueAndUnit()) ||
		!d.StackTable().At(0).Equal(pprofile.NewStack()) {
		log.Fatal("a table does not start with its empty value")
	}
	for _, resource := range data.ResourceProfiles().All() {
		for _, scope := range resource.ScopeProfiles().All() {
			for _, sent := range scope.Profiles().All() {
				all = append(all, d.profile(sent, resource.Resource()))
			}
		}
	}
	return all
}

package main

import (
	"errors"

	"penstock"
)

func transform(record *penstock.Record, out *penstock.Output) error {
	var reading struct {
		Time, Sensor string
		Fahrenheit   *float64
	}
	if err := record.JSON(&reading); err != nil {
		return err
	}
	if reading.Fahrenheit == nil {
		return errors.New("no temperature")
	}
	celsius := (*reading.Fahrenheit - 32) * 5 / 9
	return out.Emit(penstock.Row{"time": reading.Time, "sensor": reading.Sensor, "celsius": celsius})
}

func init() { penstock.Transform(transform) }
func main() {}

// Parses lines in the common or combined log format of nginx and Apache.
package main

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"penstock"
)

const quoted = `"((?:[^"\\]|\\.)*)"`

var format = regexp.MustCompile(`^(\S+) \S+ (\S+) \[([^]]+)] ` + quoted + ` (\d{3}) (\d+|-)(?: ` + quoted + ` ` + quoted + `)?`)

var config struct {
	SkipPaths []string `json:"skip_paths"`
}

// An empty field is left out, and so gets its column's default.
type request struct {
	Time      time.Time `json:"time"`
	Client    string    `json:"client"`
	User      string    `json:"user,omitempty"`
	Method    string    `json:"method,omitempty"`
	Path      string    `json:"path,omitempty"`
	Query     string    `json:"query,omitempty"`
	Status    string    `json:"status"`
	Bytes     string    `json:"bytes,omitempty"`
	Referrer  string    `json:"referrer,omitempty"`
	UserAgent string    `json:"user_agent,omitempty"`
}

func transform(record *penstock.Record, out *penstock.Output) error {
	fields := format.FindStringSubmatch(string(record.Value))
	if fields == nil {
		return errors.New("not in the combined log format")
	}
	for i, field := range fields {
		if field == "-" {
			fields[i] = ""
		}
	}
	when, err := time.Parse("02/Jan/2006:15:04:05 -0700", fields[3])
	if err != nil {
		return fmt.Errorf("bad time: %w", err)
	}
	row := request{
		Time: when, Client: fields[1], User: fields[2],
		Status: fields[5], Bytes: fields[6], Referrer: fields[7], UserAgent: fields[8],
	}
	// Scanners send lines that are no request at all. Those are kept, without a method and a path.
	if words := strings.Fields(fields[4]); len(words) == 3 {
		row.Method = words[0]
		row.Path, row.Query, _ = strings.Cut(words[1], "?")
	}
	if slices.Contains(config.SkipPaths, row.Path) {
		penstock.Count("skipped_paths", 1)
		return nil
	}
	return out.Emit(row)
}

func init() {
	penstock.Setup(func() error { return penstock.Config(&config) })
	penstock.Transform(transform)
}

func main() {}

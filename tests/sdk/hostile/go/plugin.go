// Reaches for the outside world through Go's own library.
package main

import (
	"fmt"
	"math/rand"
	"os"
	"time"

	"penstock"
)

var kept [][]byte

func transform(record *penstock.Record, out *penstock.Output) error {
	var command, said string
	if err := record.JSON(&command); err != nil {
		return err
	}
	switch command {
	case "fickle":
		said = fmt.Sprint(rand.Int(), time.Now().UnixNano())
		for key := range map[string]bool{"a": true, "b": true, "c": true, "d": true} {
			said += key
		}
	case "sleep":
		before := time.Now()
		time.Sleep(time.Hour)
		said = fmt.Sprint(int(time.Since(before).Seconds()))
	case "file":
		_, err := os.ReadDir(".")
		return err
	case "eat":
		for {
			kept = append(kept, make([]byte, 1<<20))
		}
	case "loop":
		for {
			kept = nil
		}
	default:
		go panic("last words")
		time.Sleep(time.Second)
	}
	return out.Emit(penstock.Row{"said": said})
}

func init() { penstock.Transform(transform) }
func main() {}

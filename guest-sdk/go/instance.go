package penstock

import (
	"errors"
	"fmt"
	"strings"
)

var plugin struct {
	setup     func() error
	transform func(*Record, *Output) error
}

// state is what the SDK knows while it works on one chunk.
type state struct {
	config   []byte
	tables   []Table
	answers  map[string]answer
	counters map[string]uint64
}

type answer struct {
	data []byte
	err  error
}

var instance *state

func running() *state {
	if instance == nil {
		panic("init runs before the config is known: call this from the function given to Setup or Transform")
	}
	return instance
}

func start(config []byte, tables []Table) error {
	instance = &state{config, tables, map[string]answer{}, map[string]uint64{}}
	if plugin.transform == nil {
		return errors.New("the plugin must call penstock.Transform from its init function")
	}
	if plugin.setup == nil {
		return nil
	}
	return guarded(plugin.setup)
}

func guarded(work func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	return work()
}

// printable mends text that is not UTF-8, which cannot cross to the host.
func printable(text string) string {
	return strings.ToValidUTF8(text, "\ufffd")
}

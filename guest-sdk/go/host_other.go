//go:build !wasip1

// Outside the sandbox there is no host. This lets editors and `go test` compile a plugin.

package penstock

import (
	"errors"
	"fmt"
	"os"
)

func lookup(string) ([]byte, error) {
	return nil, errors.New("lookups work only inside Penstock")
}

func log(_ Level, message string) {
	fmt.Fprintln(os.Stderr, message)
}

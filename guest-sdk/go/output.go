package penstock

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// Row is a row by column name. A struct with json tags serves too, and is faster.
type Row = map[string]any

// Output takes a record's rows, and encodes them as encoding/json does.
// An error from it rejects the record, whether or not the plugin returns it.
type Output struct {
	tables []tableRows
	record uint32
	err    error
}

type tableRows struct {
	name    string
	records []uint32
	lines   bytes.Buffer
	encoder *json.Encoder
	// How much came from earlier records.
	keptRows, keptBytes int
}

func newOutput(tables []Table) *Output {
	out := &Output{tables: make([]tableRows, len(tables))}
	for i := range out.tables {
		rows := &out.tables[i]
		rows.name = tables[i].Name
		rows.encoder = json.NewEncoder(&rows.lines)
		rows.encoder.SetEscapeHTML(false)
	}
	return out
}

// Emit adds a row to the pipeline's only table.
func (o *Output) Emit(row any) error {
	if len(o.tables) != 1 {
		return o.fail(o.noTable("needs each row's table"))
	}
	return o.add(&o.tables[0], row)
}

// EmitTo adds a row to a table. A name without its database serves too, if only one table has it.
func (o *Output) EmitTo(table string, row any) error {
	var alike []*tableRows
	for i := range o.tables {
		if o.tables[i].name == table {
			return o.add(&o.tables[i], row)
		}
		if _, bare, _ := strings.Cut(o.tables[i].name, "."); bare == table {
			alike = append(alike, &o.tables[i])
		}
	}
	if len(alike) == 1 {
		return o.add(alike[0], row)
	}
	return o.fail(o.noTable("has no table `" + table + "`"))
}

func (o *Output) add(rows *tableRows, row any) error {
	start := rows.lines.Len()
	if err := rows.encoder.Encode(row); err != nil {
		return o.fail(err)
	}
	if rows.lines.Bytes()[start] != '{' {
		return o.fail(errors.New("a row is a map or a struct of columns"))
	}
	rows.records = append(rows.records, o.record)
	return nil
}

func (o *Output) noTable(problem string) error {
	var names []string
	for i := range o.tables {
		names = append(names, o.tables[i].name)
	}
	return fmt.Errorf("the pipeline %s; it has %s", problem, strings.Join(names, ", "))
}

func (o *Output) fail(err error) error {
	if o.err == nil {
		o.err = err
	}
	return err
}

// endRecord keeps the record's rows, or takes them back and says why.
func (o *Output) endRecord(err error) error {
	if err == nil {
		err = o.err
	}
	for i := range o.tables {
		rows := &o.tables[i]
		if err != nil {
			rows.records = rows.records[:rows.keptRows]
			rows.lines.Truncate(rows.keptBytes)
		}
		rows.keptRows, rows.keptBytes = len(rows.records), rows.lines.Len()
	}
	o.record++
	o.err = nil
	return err
}

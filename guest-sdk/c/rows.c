/* Writes rows as lines of JSON. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "internal.h"

static table_rows *tables;
static size_t table_count;
static uint32_t record;
/* The lines of the table whose last row is still open. */
static buffer *open;

static void put(const char *text) { penstock_append(open, text, strlen(text)); }

static void close_row(void) {
    if (open) put("}\n");
    open = NULL;
}

table_rows *penstock_start_rows(void) {
    penstock_tables(&table_count);
    tables = memset(penstock_resize(NULL, table_count * sizeof *tables), 0, table_count * sizeof *tables);
    return tables;
}

void penstock_end_record(bool keep) {
    close_row();
    for (table_rows *table = tables; table < tables + table_count; table++) {
        if (keep) {
            table->kept_records = table->records.length;
            table->kept_lines = table->lines.length;
        } else {
            table->records.length = table->kept_records;
            table->lines.length = table->kept_lines;
        }
    }
    record++;
}

static bool has_bare_name(penstock_bytes table, const char *name) {
    const char *dot = memchr(table.data, '.', table.length);
    return dot && penstock_equals((penstock_bytes){dot + 1, table.length - (size_t)(dot + 1 - table.data)}, name);
}

/* A name without its database serves too, if only one table has it. Rejects the record if there is none. */
static table_rows *find_table(const char *name) {
    size_t count, found = 0, alike = 0;
    const penstock_table *known = penstock_tables(&count);
    for (size_t index = 0; index < count; index++) {
        if (name && penstock_equals(known[index].name, name)) return tables + index;
        if (!name || has_bare_name(known[index].name, name)) {
            found = index;
            alike++;
        }
    }
    if (alike == 1) return tables + found;

    static buffer names;
    names.length = 0;
    for (size_t index = 0; index < count; index++) {
        if (index) penstock_append(&names, ", ", 2);
        penstock_append(&names, known[index].name.data, known[index].name.length);
    }
    if (name) {
        penstock_reject("the pipeline has no table `%s`; it has %.*s", name, (int)names.length, names.data);
    } else {
        penstock_reject("the pipeline needs each row's table; it has %.*s", (int)names.length, names.data);
    }
    return NULL;
}

void penstock_row(const char *name) {
    close_row();
    if (!tables) {
        penstock_reject("rows belong in penstock_transform");
        return;
    }
    table_rows *table = find_table(name);
    if (!table) return;
    penstock_append(&table->records, &record, sizeof record);
    open = &table->lines;
    put("{");
}

static void put_string(const char *column, penstock_bytes text) {
    const char *run = text.data, *end = text.data + text.length;
    put("\"");
    for (const char *at = run; at < end;) {
        unsigned char byte = (unsigned char)*at;
        if (byte < ' ' || byte == '"' || byte == '\\') {
            const char escape[] = {'\\', 'u', '0', '0', (char)('0' + (byte >> 4)), "0123456789abcdef"[byte & 15]};
            penstock_append(open, run, (size_t)(at - run));
            penstock_append(open, escape, sizeof escape);
            run = ++at;
            continue;
        }
        size_t step = byte < 0x80 ? 1 : penstock_utf8_length(at, end);
        if (step == 0) {
            penstock_reject("the text for `%s` is not UTF-8", column);
            return;
        }
        at += step;
    }
    penstock_append(open, run, (size_t)(end - run));
    put("\"");
}

static bool start_column(const char *column) {
    if (!open) {
        penstock_reject("call penstock_row before setting `%s`", column);
        return false;
    }
    if (open->data[open->length - 1] != '{') put(",");
    put_string(column, penstock_text(column));
    put(":");
    return true;
}

static void put_digits(uint64_t value) {
    char digits[20], *end = digits + sizeof digits, *start = end;
    do *--start = (char)('0' + value % 10);
    while (value /= 10);
    penstock_append(open, start, (size_t)(end - start));
}

void penstock_set_null(const char *column) {
    if (start_column(column)) put("null");
}

void penstock_set_bool(const char *column, bool value) {
    if (start_column(column)) put(value ? "true" : "false");
}

void penstock_set_int(const char *column, int64_t value) {
    if (!start_column(column)) return;
    if (value < 0) put("-");
    put_digits(value < 0 ? -(uint64_t)value : (uint64_t)value);
}

void penstock_set_uint(const char *column, uint64_t value) {
    if (start_column(column)) put_digits(value);
}

/* Most values have few decimals, and need no printf, whose long doubles are slow in WebAssembly. */
static bool put_short_float(double value) {
    uint64_t scale = 1;
    for (int decimals = 0; decimals <= 9 && fabs(value) * (double)scale < 1e15; decimals++, scale *= 10) {
        const double units = rint(fabs(value) * (double)scale);
        if (units / (double)scale != fabs(value)) continue;
        if (signbit(value)) put("-");
        put_digits((uint64_t)units / scale);
        if (decimals) {
            /* The leading 1 keeps the zeros, and gives way to the point. */
            put_digits(scale + (uint64_t)units % scale);
            open->data[open->length - (size_t)decimals - 1] = '.';
        }
        return true;
    }
    return false;
}

void penstock_set_float(const char *column, double value) {
    if (!isfinite(value)) {
        penstock_reject("`%s` is %f", column, value);
        return;
    }
    if (!start_column(column) || put_short_float(value)) return;
    /* The fewest digits that read back the same, so that 0.1 fits a Decimal. */
    char text[32];
    double read = NAN;
    for (int digits = 15; digits <= 17 && read != value; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        penstock_json_float(penstock_text(text), &read);
    }
    put(text);
}

void penstock_set_text(const char *column, penstock_bytes value) {
    if (!value.data) {
        penstock_set_null(column);
    } else if (start_column(column)) {
        put_string(column, value);
    }
}

void penstock_set_json(const char *column, penstock_bytes json) {
    if (!json.data) return;
    json = penstock_json_check(json);
    if (!json.data) {
        penstock_reject("the text for `%s` is not JSON", column);
    } else if (start_column(column)) {
        penstock_append(open, json.data, json.length);
        char *end = open->data + open->length;
        for (char *at = end - json.length; (at = memchr(at, '\n', (size_t)(end - at)));) *at = ' ';
    }
}

/* What the SDK's files share. */
#ifndef PENSTOCK_INTERNAL_H
#define PENSTOCK_INTERNAL_H

#include "penstock.h"

/* Laid out as a list of wit/plugin.wit, up to `length`. */
typedef struct {
    char *data;
    size_t length, capacity;
} buffer;

typedef struct {
    /* Of uint32_t: each row's record. */
    buffer records;
    buffer lines;
    /* How much came from earlier records. */
    size_t kept_records, kept_lines;
} table_rows;

/* Traps when memory runs out. */
void *penstock_resize(void *old, size_t size);
void penstock_append(buffer *to, const void *data, size_t length);
/* The length of the UTF-8 character at `at`, or 0 if there is none. */
size_t penstock_utf8_length(const char *at, const char *end);
/* The value without the space around it, or absent bytes if the text is not one JSON value. */
penstock_bytes penstock_json_check(penstock_bytes text);

/* One for each table. */
table_rows *penstock_start_rows(void);
/* Keeps the record's rows, or takes them back. */
void penstock_end_record(bool keep);

#endif

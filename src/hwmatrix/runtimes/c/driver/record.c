/* Writes the steps of the record. Each is one write to the file's end, so those of several workers never mix. */
#include "driver.h"

#include <locale.h>
#include <stdarg.h>

static int file;

void open_record(void) {
    const char *path = getenv("HWMATRIX_TEST_RECORD");
    file = path ? open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644) : -1;
    require(file >= 0, "cannot write the record of the tests");
    setlocale(LC_CTYPE, "C.UTF-8");
}

/* A byte that is not UTF-8 is replaced here, since the reader counts bytes to tell when a process died. */
static void add_quoted(struct text *line, const char *string) {
    add_string(line, "\"");
    while (*string) {
        int size = mblen(string, MB_CUR_MAX);
        char escape[8];
        if (size < 1) {
            add_string(line, "\\ufffd");
        } else if ((unsigned char)*string < ' ' || strchr("\"\\", *string)) {
            sprintf(escape, "\\u%04x", *string);
            add_string(line, escape);
        } else {
            add_bytes(line, string, size);
        }
        string += size < 1 ? 1 : size;
    }
    add_string(line, "\"");
}

static void add_strings(struct text *line, const struct list *strings) {
    add_string(line, "[");
    for (size_t i = 0; i < strings->count; i++) {
        if (i) add_string(line, ",");
        add_quoted(line, strings->items[i]);
    }
    add_string(line, "]");
}

void record(const char *step, const char *fields, ...) {
    struct text line = {0};
    va_list arguments;
    va_start(arguments, fields);
    add_string(&line, "[");
    add_quoted(&line, step);
    for (; *fields; fields++) {
        char number[32] = "";
        add_string(&line, ",");
        if (*fields == 's') add_quoted(&line, va_arg(arguments, const char *));
        if (*fields == 'l') add_strings(&line, va_arg(arguments, const struct list *));
        if (*fields == 'i') sprintf(number, "%d", va_arg(arguments, int));
        if (*fields == 'f') sprintf(number, "%.3f", va_arg(arguments, double));
        add_string(&line, number);
    }
    va_end(arguments);
    add_string(&line, "]\n");
    require(write(file, line.bytes, line.size) == (ssize_t)line.size, "cannot write the record of the tests");
    clear_text(&line);
}

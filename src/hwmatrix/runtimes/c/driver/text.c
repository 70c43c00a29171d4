/* Strings and lists that grow. A worker lives only as long as its program, so little is freed. */
#include "driver.h"

#include <stdarg.h>

void require(bool condition, const char *what) {
    if (condition) return;
    fprintf(stderr, "hwmatrix's test driver: %s: %s\n", what, strerror(errno));
    _exit(BROKEN);
}

char *format(const char *pattern, ...) {
    char *string;
    va_list arguments;
    va_start(arguments, pattern);
    require(vasprintf(&string, pattern, arguments) >= 0, "no memory");
    va_end(arguments);
    return string;
}

/* Sizes are rounded up to a power of two, so that most calls move nothing. */
static void *with_room(void *memory, size_t size) {
    size_t room = 64;
    while (room < size) room *= 2;
    memory = realloc(memory, room);
    require(memory, "no memory");
    return memory;
}

void add_bytes(struct text *text, const char *bytes, size_t size) {
    text->bytes = with_room(text->bytes, text->size + size + 1);
    memcpy(text->bytes + text->size, bytes, size);
    text->size += size;
    text->bytes[text->size] = 0;
}

void add_string(struct text *text, const char *string) { add_bytes(text, string, strlen(string)); }

const char *string_of(const struct text *text) { return text->bytes ? text->bytes : ""; }

void clear_text(struct text *text) {
    free(text->bytes);
    *text = (struct text){0};
}

void add_item(struct list *list, const void *item) {
    list->items = with_room(list->items, (list->count + 2) * sizeof *list->items);
    list->items[list->count++] = (void *)item;
    list->items[list->count] = NULL;
}

struct list read_words(const char *path) {
    struct list words = {0};
    FILE *file = fopen(path, "re");
    require(file, path);
    for (char *word = NULL; getdelim(&word, &(size_t){0}, 0, file) > 0; word = NULL) add_item(&words, word);
    fclose(file);
    return words;
}

const char *after(const char *string, const char *start) {
    return strncmp(string, start, strlen(start)) ? NULL : string + strlen(start);
}

char *first_line(const char *string) {
    string += strspn(string, " \t\r\n");
    return format("%.*s", (int)strcspn(string, "\r\n"), string);
}

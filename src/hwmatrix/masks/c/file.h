/* Memory and file helpers. */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

enum { PAGE = 4096 };
static inline uint64_t page_of(uint64_t address) { return address & -(uint64_t)PAGE; }
static inline uint64_t page_end(uint64_t address) { return page_of(address + PAGE - 1); }

struct contents {
    const uint8_t *bytes;
    size_t size;
};

/* A 128-bit checksum. It tells files apart, but is not meant to withstand an attacker. */
struct digest {
    uint64_t low, high;
};

/* The size is 0 if the file cannot be mapped. */
struct contents map_file(int fd);
void unmap_file(struct contents file);
struct digest digest_of(struct contents file);
bool is_same_version(const struct stat *a, const struct stat *b);

/* A growing array. One that is all zeros is empty. */
#define LIST(type) struct { type *items; size_t count, capacity; }
#define APPEND(list, ...) \
    ((list).items = with_room((list).items, (list).count, &(list).capacity, sizeof *(list).items), \
     (list).items[(list).count++] = (__VA_ARGS__))
#define EACH(item, list) \
    for (__typeof__(*(list).items) *item = (list).items; item < (list).items + (list).count; item++)

void *with_room(void *items, size_t count, size_t *capacity, size_t item_size);
void *allocate(size_t size);

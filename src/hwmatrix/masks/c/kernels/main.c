/* Prints the kernels of a file, and writes their marks.
 *
 *   kernels FILE FEATURE_TABLE MARKS [spare]
 *
 * With `spare`, no mark may be patched. kernels/reading.py runs it.
 */
#include "kernels.h"

static int fail(const char *why) {
    puts(why);
    return 1;
}

int main(int argc, char **argv) {
    if (argc < 4) return fail("it needs three arguments");
    int fd = open_file(argv[1]);
    struct contents file = map_file(fd);
    struct image image = {0};
    if (!load_image(&image, fd, file)) return fail("its segments are damaged, or reach past 3 GiB");
    if (image.has_code_out_of_reach) return fail("it has code past the first GiB of the file");
    if (!load_feature_table(argv[2], image.is_for_arm)) return fail("the table of features cannot be read");

    mark_list marks = {0};
    uint32_t kernel_count = mark_kernels(image, stdout, &marks);
    struct marks header = {digest_of(file), file.size, kernel_count, marks.count};
    EACH(mark, marks) mark->may_patch &= argc == 4;
    FILE *output = fopen(argv[3], "w");
    if (!output) return fail(strerror(errno));
    fwrite(&header, sizeof header, 1, output);
    fwrite(marks.items, sizeof *marks.items, marks.count, output);
    return ferror(output) || fclose(output) || fflush(stdout) ? fail(strerror(errno)) : 0;
}

/* Runs a target on each file of a folder, in place of libFuzzer. */
#include <glob.h>
#include <stdio.h>

#include "base/file.h"
#include "tests/fuzz/fuzz.h"

static int replay(const char *path, struct error *err) {
    AUTO_BUF struct buf input = {0};
    printf("%s\n", path);
    fflush(stdout);
    if (file_read(path, MIB, &input, err) < 0)
        return -1;
    AUTO_FREE uint8_t *exact = memcpy(xmalloc(input.len), buf_span(&input).data, input.len);
    return LLVMFuzzerTestOneInput(exact, input.len);
}

int main(int argc, char **argv) {
    CLEANUP(globfree) glob_t files = {0};
    AUTO_FREE char *pattern = xasprintf("%s/*", argv[argc - 1]);
    if (argc != 2 || glob(pattern, 0, NULL, &files) != 0) {
        fprintf(stderr, "Usage: %s FOLDER, which must hold inputs\n", argv[0]);
        return 2;
    }
    for (size_t i = 0; i < files.gl_pathc; i++) {
        struct error err;
        if (replay(files.gl_pathv[i], &err) < 0) {
            fprintf(stderr, "%s\n", err.message);
            return 1;
        }
    }
    return 0;
}

/* Replacements for functions of glibc that would load modules from the task's root. The linker
 * sends the libraries' calls here: see --wrap in meson.build. */
#include <errno.h>
#include <iconv.h>
#include <pwd.h>
#include <stdlib.h>

// NOLINTBEGIN(*-reserved-identifier,cert-dcl*,performance-no-int-to-ptr,readability-non-const-parameter)
__typeof__(getpwuid_r) __wrap_getpwuid_r;
__typeof__(iconv_open) __wrap_iconv_open;
__typeof__(iconv) __wrap_iconv;
__typeof__(iconv_close) __wrap_iconv_close;

/* For a function of libuv that the shim never calls. */
int __wrap_getpwuid_r(uid_t uid, struct passwd *user, char *buffer, size_t size,
                      struct passwd **found) {
    abort();
}

/* Without a converter, libarchive keeps the bytes of a file's name. */
iconv_t __wrap_iconv_open(const char *to, const char *from) {
    errno = EINVAL;
    return (iconv_t)-1;
}

size_t __wrap_iconv(iconv_t converter, char **in, size_t *in_left, char **out, size_t *out_left) {
    abort();
}

int __wrap_iconv_close(iconv_t converter) {
    abort();
}
// NOLINTEND(*-reserved-identifier,cert-dcl*,performance-no-int-to-ptr,readability-non-const-parameter)

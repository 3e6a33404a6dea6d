/* A real etcd, worked through Python expressions on the harness's Etcd: see etcd_driver.py. */
#pragma once

#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"
#include "tests/unit/store/fixture.h"

static struct {
    pid_t pid;
    FILE *commands, *answers;
    struct etcd_config config;
} etcd;

/* Blocks the loop. The answer is valid until the next call. */
PRINTF(1) static inline const char *etcd_do(const char *format, ...) {
    static char answer[4096];
    va_list args;
    va_start(args, format);
    AUTO_FREE char *command = xvasprintf(format, args);
    va_end(args);
    fprintf(etcd.commands, "%s\n", command);
    fflush(etcd.commands);
    assert_non_null(fgets(answer, sizeof(answer), etcd.answers));
    answer[strcspn(answer, "\n")] = '\0';
    uv_update_time(uv_default_loop());
    return answer;
}

static inline void spawn_driver(void) {
    int in[2], out[2];
    assert_int_equal(pipe2(in, O_CLOEXEC), 0);
    assert_int_equal(pipe2(out, O_CLOEXEC), 0);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, in[0], STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, out[1], STDOUT_FILENO);
    char *argv[] = {"/usr/bin/python3", ETCD_DRIVER, NULL};
    assert_int_equal(posix_spawn(&etcd.pid, argv[0], &actions, NULL, argv, environ), 0);
    posix_spawn_file_actions_destroy(&actions);
    close(in[0]);
    close(out[1]);
    etcd.commands = fdopen(in[1], "w");
    etcd.answers = fdopen(out[0], "r");
}

/* `options` are Etcd's keyword arguments. Fills etcd.config. */
static inline void etcd_start(const char *options) {
    spawn_driver();
    AUTO_FREE char *endpoints = xstrdup(etcd_do("create(%s)", options));
    etcd.config = (struct etcd_config){.prefix = xstrdup("")};
    for (char *rest = endpoints, *url; (url = strsep(&rest, " "));)
        strings_add(&etcd.config.endpoints, url);
    etcd.config.tls.ca_file = xstrdup(etcd_do("etcd.tls_files.get('ca_file', '')"));
    etcd.config.tls.cert_file = xstrdup(etcd_do("etcd.tls_files.get('cert_file', '')"));
    etcd.config.tls.key_file = xstrdup(etcd_do("etcd.tls_files.get('key_file', '')"));
}

static inline int etcd_stop(void **state) {
    int status;
    fclose(etcd.commands);
    fclose(etcd.answers);
    waitpid(etcd.pid, &status, 0);
    strings_clear(&etcd.config.endpoints);
    free(etcd.config.prefix);
    free(etcd.config.tls.ca_file);
    free(etcd.config.tls.cert_file);
    free(etcd.config.tls.key_file);
    return status;
}

/* libssh, once libssh_load has loaded it: libssh.ssh_new(), and so on. */
#pragma once

/* Its functions that read a message are marked as deprecated, but the callbacks that replace them
 * cannot answer a request later. */
#define SSH_SUPPRESS_DEPRECATED
#define LIBSSH_LEGACY_0_4 /* leaves out old names such as channel_close */
#include <libssh/callbacks.h>
#include <libssh/server.h>

#include "base/error.h"

#define LIBSSH_FUNCTIONS(X)                                                                        \
    X(ssh_bind_accept_fd)                                                                          \
    X(ssh_bind_free)                                                                               \
    X(ssh_bind_new)                                                                                \
    X(ssh_bind_options_set)                                                                        \
    X(ssh_channel_close)                                                                           \
    X(ssh_channel_free)                                                                            \
    X(ssh_channel_new)                                                                             \
    X(ssh_channel_open_reverse_forward)                                                            \
    X(ssh_channel_read_nonblocking)                                                                \
    X(ssh_channel_request_send_exit_signal)                                                        \
    X(ssh_channel_request_send_exit_status)                                                        \
    X(ssh_channel_send_eof)                                                                        \
    X(ssh_channel_window_size)                                                                     \
    X(ssh_channel_write)                                                                           \
    X(ssh_channel_write_stderr)                                                                    \
    X(ssh_free)                                                                                    \
    X(ssh_get_clientbanner)                                                                        \
    X(ssh_get_error)                                                                               \
    X(ssh_get_status)                                                                              \
    X(ssh_handle_key_exchange)                                                                     \
    X(ssh_message_auth_reply_success)                                                              \
    X(ssh_message_channel_request_channel)                                                         \
    X(ssh_message_channel_request_command)                                                         \
    X(ssh_message_channel_request_env_name)                                                        \
    X(ssh_message_channel_request_env_value)                                                       \
    X(ssh_message_channel_request_open_destination)                                                \
    X(ssh_message_channel_request_open_destination_port)                                           \
    X(ssh_message_channel_request_open_originator_port)                                            \
    X(ssh_message_channel_request_open_reply_accept)                                               \
    X(ssh_message_channel_request_pty_height)                                                      \
    X(ssh_message_channel_request_pty_term)                                                        \
    X(ssh_message_channel_request_pty_width)                                                       \
    X(ssh_message_channel_request_reply_success)                                                   \
    X(ssh_message_channel_request_subsystem)                                                       \
    X(ssh_message_free)                                                                            \
    X(ssh_message_get)                                                                             \
    X(ssh_message_global_request_address)                                                          \
    X(ssh_message_global_request_port)                                                             \
    X(ssh_message_global_request_reply_success)                                                    \
    X(ssh_message_reply_default)                                                                   \
    X(ssh_message_subtype)                                                                         \
    X(ssh_message_type)                                                                            \
    X(ssh_new)                                                                                     \
    X(ssh_options_set)                                                                             \
    X(ssh_pki_generate)                                                                            \
    X(ssh_send_ignore)                                                                             \
    X(ssh_set_blocking)                                                                            \
    X(ssh_set_channel_callbacks)                                                                   \
    X(ssh_set_counters)

struct libssh {
#define MEMBER(name) __typeof__(name) *(name);
    LIBSSH_FUNCTIONS(MEMBER)
#undef MEMBER
};

extern struct libssh libssh;

MUST_USE int libssh_load(struct error *err);

/* Dials TLS inside another channel, such as a proxy's tunnel, which may itself be TLS. */
#pragma once

#include "net/channel.h"
#include "net/tls.h"

/* Takes `carrier`. It can be written to at once, and on_open follows the handshake. */
struct channel *tls_channel_new(struct channel *carrier, SSL_CTX *context, const char *server_name);

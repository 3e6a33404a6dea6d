/* Two channels in memory, each of which reads what the other writes. */
#pragma once

#include "mux/channel.h"

void channel_pair(struct channel *ends[2]);

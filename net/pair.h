/* Two channels in memory, each of which reads what the other writes. */
#pragma once

#include "net/channel.h"

void channel_pair(struct channel *ends[2]);
/* Closes one end as a broken connection would: the other reads what was written, before this
 * returns, and then fails, even if it is paused. So call it only from the loop. */
void channel_pair_break(struct channel *channel, const struct error *err);

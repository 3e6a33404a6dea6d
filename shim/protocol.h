/* What the gateway's script and the shim say on stdout before yamux begins. Each is one line. */
#pragma once

#define SHIM_READY "orch-shim ready"
#define SHIM_UPLOAD                                                                                \
    "orch-shim upload "               /* and the machine. The answer: a size, a newline, bytes     \
                                       */
#define SHIM_UNFIT "orch-shim unfit " /* and why no shim can run */

/* Each end of a link pings a silent peer, and gives the link up after this many ticks. Nomad tells
 * neither end reliably that the other has gone. */
#define SHIM_TICK_MS 2000
#define SHIM_SILENT_TICKS 5
#define SHIM_SILENCE_MS ((SHIM_SILENT_TICKS + 1) * SHIM_TICK_MS)

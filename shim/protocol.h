/* What a shim has agreed with gateways and companions. */
#pragma once

/* What the gateway's script and the shim say on stdout before yamux begins. Each is one line. */
#define SHIM_READY "orch-shim ready"
/* With the machine. The answer: a size, a newline, bytes. */
#define SHIM_UPLOAD "orch-shim upload "
/* With why no shim can run. */
#define SHIM_UNFIT "orch-shim unfit "
/* With a key, a space and a proof. */
#define SHIM_TICKET "orch-shim ticket "

#define TICKET_CHARS 36

/* Two secrets of one exec in Nomad, good for as long as it lasts. The home answers a connection
 * that begins with the key with the proof, and yamux follows. So only whom Nomad has let in can use
 * a companion, and a companion must reach that very home. */
struct shim_ticket {
    char key[TICKET_CHARS + 1], proof[TICKET_CHARS + 1];
};

/* Each end of a link pings a silent peer, and gives the link up after this many ticks. Nomad tells
 * neither end reliably that the other has gone. */
#define SHIM_TICK_MS 2000
#define SHIM_SILENT_TICKS 5
#define SHIM_SILENCE_MS ((SHIM_SILENT_TICKS + 1) * SHIM_TICK_MS)

/* In a task's `local` folder; see shim/rendezvous.h. */
#define SHIM_FOLDER ".orch"
#define SHIM_LOCK_PREFIX "lock-"
#define SHIM_SOCKET_FD 20 /* the home's descriptor that names its socket */
/* Beside it, what a companion has put there. */
#define TOOLS_FOLDER ".orch-tools"
#define TOOLS_SHIM "shim"
#define TOOLS_BUSYBOX "busybox"
/* Nomad runs this by its name, with no shell to check it first. Anybody can swap a file in `local`,
 * but only a container's root can write its /dev, even where all else is read-only. */
#define PLACED_SHIM "/dev/" TOOLS_FOLDER "/" TOOLS_SHIM

/* To a gateway, with "NodeID", and again every few seconds. The reply has its "ID", and "Gateways",
 * each with an "ID" and an "Address". */
#define COMPANION_REGISTER "Companion.Register"
/* To a companion, both with "AllocID" and "Task". The first is a stream to the home's socket, with
 * "Tty" for a terminal. The second writes PLACED_SHIM with "Shim", and busybox with "Toolbox". */
#define COMPANION_REACH "Companion.Reach"
#define COMPANION_PLACE "Companion.Place"
/* More than a shim's windows hold. */
#define COMPANION_WINDOW_BYTES (4 << 20)

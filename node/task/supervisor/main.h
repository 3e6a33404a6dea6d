#pragma once

/* The hidden command `orch supervise`, which the node runs for each task. argv[0] is "supervise".
 */
int supervisor_main(int argc, char **argv);

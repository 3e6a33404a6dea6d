#pragma once

/* The hidden command `orch home`. */
int home_main(void);

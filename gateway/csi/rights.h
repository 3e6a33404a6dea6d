/* Who may do what with CSI volumes, and the secrets that a caller brings. Each check fits a row's
 * `allows`. */
#pragma once

#include "gateway/endpoint.h"

bool csi_may_list(const struct call *call, const char *namespace);
bool csi_may_read(const struct call *call, const char *namespace);
/* These also need to read plugins. */
bool csi_may_list_external(const struct call *call, const char *namespace);
bool csi_may_mount(const struct call *call, const char *namespace);
bool csi_may_write(const struct call *call, const char *namespace);
/* For a call whose body names the namespace. */
bool csi_may_write_somewhere(const struct call *call, const char *namespace);

/* Adds the argument "Secrets". */
void csi_add_secrets(const struct call *call, struct string_map *secrets);

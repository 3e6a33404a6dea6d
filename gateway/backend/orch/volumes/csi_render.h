/* CSI volumes and plugins in the shapes of Nomad's API, without secrets or mount flags. */
#pragma once

#include "gateway/core/endpoint.h"

json_t *render_csi_volume(const struct call *call, const struct csi_volume *volume);
json_t *render_csi_volume_stub(const struct call *call, const struct csi_volume *volume);
json_t *render_csi_plugin_stub(const struct call *call, const char *id);
/* These two read the caller's rights, which are valid only while its handler runs. */
json_t *render_csi_volume_with_allocs(const struct call *call, const struct csi_volume *volume);
json_t *render_csi_plugin(const struct call *call, const char *id);

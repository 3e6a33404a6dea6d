/* `orch render`, the child that gateway/audit/search/rendering.h describes. */
#pragma once

#include <stdnoreturn.h>

noreturn void render_main(void);

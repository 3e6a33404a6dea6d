#pragma once

#include "base/process_limits.h"

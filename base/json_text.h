#pragma once

#include "base/record.h"

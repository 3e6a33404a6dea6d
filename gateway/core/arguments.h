#pragma once

#include "gateway/core/endpoint.h"

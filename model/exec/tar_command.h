#pragma once

#include "model/exec/plain_command.h"

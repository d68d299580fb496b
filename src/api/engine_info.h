#pragma once

#include "brinco/engine.h"

namespace brinco {

class Runtime;

// What Engine::info() reports.
EngineInfo engine_info(Runtime& runtime);

}  // namespace brinco

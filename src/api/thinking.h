#pragma once

#include "api/checkpoint.h"

namespace brinco {

// A reasoning model must be free to think before its JSON. If the request has a schema and no json_after, and its
// prompt opens a block of thought or asks for one, this sets json_after to that block's end.
void leave_room_to_think(Request& request, const Checkpoint& checkpoint);

}  // namespace brinco

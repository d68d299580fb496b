#pragma once

namespace brinco {

// Ordinary text, for timing a model with experts. Its passes take as long as the experts that their rows touch, so the
// rows must be related as real tokens are.
inline constexpr const char* kTimingText =
    "A kettle boils sooner with the lid on, because less heat escapes with the steam. If you are making tea for two, "
    "fill it with only as much water as you need, and warm the pot while you wait. Green tea tastes better when the "
    "water has cooled for a few minutes, whereas black tea needs it as hot as possible.\n\nThe town's first bridge "
    "was built of wood in 1642, and a flood carried it away nine years later. The council argued about the cost for "
    "so long that a ferry served in its place until the end of the century. The stone bridge that stands there today "
    "has five arches, and the marks of the masons can still be seen at low tide.\n\nTo find the largest number in a "
    "list, keep the best one so far and compare each new item with it. This takes one pass and no extra memory. "
    "Sorting the list would also work, but it does more than the question asks, and it is slower when the list is "
    "long.\n\n";

}  // namespace brinco

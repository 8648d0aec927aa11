// Follows a slot down through the arrays of a column.
#pragma once
#include "encode/dense.cuh"

// A position in an array and the levels on the way there, in one word. It ends at a null or an empty list.
struct Cursor {
  static constexpr u32 ENDED = 47, DEFINITION = 48, REPETITION = 56;
  static constexpr u64 POSITION = (1ull << ENDED) - 1;

  u64 packed;

  DEVICE u64 position() const { return packed & POSITION; }
  DEVICE bool has_ended() const { return packed >> ENDED & 1; }
  DEVICE u32 definition() const { return (u8)(packed >> DEFINITION); }
  DEVICE u32 repetition() const { return packed >> REPETITION; }

  DEVICE void move_to(u64 position) { packed = packed & ~POSITION | position; }
  DEVICE void end() { packed |= 1ull << ENDED; }
  DEVICE void define(u32 levels) { packed += (u64)levels << DEFINITION; }

  DEVICE Cursor sibling(u64 distance, u64 repetition) const {
    return {distance ? (packed << 8 >> 8) + distance | repetition << REPETITION : packed};
  }
};

DEVICE bool bit_at(Bytes bits, u64 position) { return bits[position / 8] >> position % 8 & 1; }

DEVICE u64 item_at(Bytes items, u32 width, u64 index) {
  return width == 1 ? items[index] : width == 2 ? items.as<u16>()[index] : Offsets{items, width}[index];
}

// Passes every step. If the last is a list, the cursor stops at that list.
DEVICE Cursor descend(const Descent& descent, u32 slot) {
  Cursor cursor = {descent.cursors.size ? descent.cursors[slot] : descent.first_row + slot};
  for (u32 index = 0; index < descent.steps.size && !cursor.has_ended(); index++) {
    const Step& step = descent.steps[index];
    if (step.kind == StepKind::AllNull || (step.validity.size && !bit_at(step.validity, cursor.position()))) {
      if (!step.may_be_null) descent.problem[0] = NULL_IN_REQUIRED_FIELD;
      cursor.end();
    } else {
      cursor.define(step.defines);
      if (step.kind == StepKind::Codes) cursor.move_to(item_at(step.items, step.width, cursor.position()));
    }
  }
  return cursor;
}

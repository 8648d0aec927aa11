// Indexes the RLE/bit-packed streams of tiled pages, and expands them.
#include "common/batch.cuh"
#include "common/chain.cuh"
#include "decode/runs.cuh"

DEVICE Runs& runs_of(Page& page, RunsKind kind) {
  return kind == RunsKind::Repetition ? page.repetition : kind == RunsKind::Definition ? page.definition : page.indices;
}

// Leaves a checkpoint for each CHECKPOINT_VALUES of a stream, or stores the one value of a constant stream.
// Grid:    a block for each stream.
// Failure: fewer levels than the page's header says. Too few indices show where they are used.
template <u32 THREADS>
DEVICE void index_stream(const Batch<RunsJob>& batch) {
  __shared__ Chain<THREADS> chain;
  const RunsJob* job = block_job(batch);
  if (!job) return;
  Page& page = batch.pages[job->page];
  Runs& runs = runs_of(page, job->kind);
  const RunReader reader(runs);
  const u32 wanted = page.num_levels;

  u64 found = wanted;
  if (runs.framing != Framing::BitPacked) {
    const Run first = reader.at(0);
    if (first.size && !first.packed && first.count >= wanted) {
      if (threadIdx.x == 0) {
        runs.expanded.as<u32>()[0] = min(reader.repeated_value(0, first), runs.ceiling);
        runs.item_bytes = 0;
      }
    } else {
      const Span<Checkpoint> checkpoints = runs.checkpoints;
      const auto item_at = [&](u32 position) {
        const Run run = reader.at(position);
        return Item{run.size, run.count};
      };
      const auto mark = [&](u32 position, Item item, u64 before) {
        const u32 first = min(before, (u64)wanted), end = min(before + item.count, (u64)wanted);
        for (u32 i = (first + CHECKPOINT_VALUES - 1) / CHECKPOINT_VALUES; i * CHECKPOINT_VALUES < end; i++) {
          checkpoints[i] = {position, first};
        }
      };
      found = chain.walk(0, runs.bytes.size, wanted, item_at, mark).count;
    }
  }
  if (threadIdx.x != 0) return;
  runs.available = min(found, (u64)wanted);
  if (found < wanted && job->kind != RunsKind::Indices) fail(batch, job->page, Fault::TooFewLevels);
}

KERNEL(RUN_THREADS) index_runs(const Batch<RunsJob> batch) { index_stream<RUN_THREADS>(batch); }

KERNEL(LONG_RUN_THREADS) index_long_runs(const Batch<RunsJob> batch) { index_stream<LONG_RUN_THREADS>(batch); }

// The warp reads the tile's runs in turn, and its lanes share each run's values.
template <class T>
DEVICE void expand_long_runs(const Runs& runs, u32 tile) {
  const RunReader reader(runs);
  const Span<T> expanded = runs.expanded.as<T>();
  const u32 end = min((tile + 1) * TILE_VALUES, runs.available), width = reader.bit_width, mask = low_bits(width);
  const u32 ceiling = runs.ceiling;
  const Checkpoint checkpoint = runs.checkpoints[tile * (TILE_VALUES / CHECKPOINT_VALUES)];
  u32 position = checkpoint.position, done = tile * TILE_VALUES, skipped = done - checkpoint.first_value;
  while (done < end) {
    const Run run = reader.checked_at(position);
    const u32 count = min(run.count - skipped, end - done);
    if (run.packed) {
      const u32 start = position + run.header_bytes + skipped / 8 * width;
#pragma unroll 4
      for (u32 i = lane_id(); i < count; i += 32) {
        expanded[done + i] = min(reader.words.load_bits(start, (skipped % 8 + i) * width) & mask, ceiling);
      }
    } else {
      const T value = min(reader.repeated_value(position, run), ceiling);
      for (u32 i = lane_id(); i < count; i += 32) expanded[done + i] = value;
    }
    position += run.size;
    done += count;
    skipped = 0;
  }
}

// The values of one run that lie in one row of 32.
struct Piece {
  u32 offset, count;  // in the row
  bool packed;
  u32 value;           // that is repeated
  u32 group, skipped;  // the position of eight packed values, and how many of them come before the piece
};

// Calls `visit` for each piece of the row that starts at value `first`.
template <class Visit>
DEVICE void visit_pieces(const Runs& runs, u32 first, Visit visit) {
  if (first >= runs.available) return;
  const RunReader reader(runs);
  const Checkpoint checkpoint = runs.checkpoints[first / CHECKPOINT_VALUES];
  const u32 end = min(first + 32, runs.available);
  for (u32 position = checkpoint.position, start = checkpoint.first_value; start < end;) {
    const Run run = reader.checked_at(position);
    const u32 from = max(start, first), to = start + min(run.count, end - start), skipped = from - start;
    if (from < to) {
      const u32 value = run.packed ? 0 : reader.repeated_value(position, run);
      const u32 group = position + run.header_bytes + skipped / 8 * reader.bit_width;
      visit(Piece{from - first, to - from, run.packed, value, group, skipped % 8});
    }
    position += run.size;
    start = to;
  }
}

// Each lane notes the pieces of one row. Then the warp writes the rows in turn, and a lane looks up its value's piece.
template <class T>
DEVICE void expand_short_runs(const Runs& runs, u32 tile, u32 (&notes)[32][33]) {
  constexpr u32 PACKED = 1u << 31;  // marks a note that holds a position, and not a value
  const u32 first = tile * TILE_VALUES, width = runs.bit_width, ceiling = runs.ceiling;
  u32 piece_starts = 0;
  visit_pieces(runs, first + lane_id() * 32, [&](Piece piece) {
    piece_starts |= 1u << piece.offset;
    notes[lane_id()][piece.offset] = piece.packed ? PACKED | piece.group : min(piece.value, ceiling);
    if (piece.offset == 0) notes[lane_id()][32] = piece.skipped;  // later pieces start their runs
  });
  __syncwarp();
  const Words words(runs.bytes);
  const Span<T> expanded = runs.expanded.as<T>().from(first);
  const u32 count = min(runs.available - first, TILE_VALUES), up_to_lane = low_bits(lane_id() + 1);
#pragma unroll 4
  for (u32 row = 0; row * 32 < count; row++) {
    const u32 offset = top_bit(__shfl_sync(ALL_LANES, piece_starts, row) & up_to_lane), index = row * 32 + lane_id();
    u32 value = notes[row][offset];
    if (value & PACKED && index < count) {
      const u32 in_piece = offset ? lane_id() - offset : lane_id() + notes[row][32];
      value = min(words.load_bits(value - PACKED, in_piece * width) & low_bits(width), ceiling);
    }
    if (index < count) expanded[index] = value;
  }
}

// Levels of one bit stay bits, and a lane writes a row of them. Returns whether this lane's are in range.
DEVICE bool expand_to_bitmap(const Runs& runs, u32 tile) {
  const u32 first = tile * TILE_VALUES + lane_id() * 32;
  if (first >= runs.available) return true;
  const Words words(runs.bytes);
  u32 bits = 0, highest = 0;
  if (runs.framing == Framing::BitPacked) {
    bits = __brev(__byte_perm(words.load32(first / 8), 0, 0x0123));
  } else {
    visit_pieces(runs, first, [&](Piece piece) {
      const u32 own = piece.packed ? words.load_bits(piece.group, piece.skipped) : -piece.value;
      bits |= (own & low_bits(piece.count)) << piece.offset;
      highest = max(highest, piece.value);
    });
  }
  runs.expanded.as<u32>()[first / 32] = bits;
  return highest <= 1;
}

template <class T>
DEVICE void expand_tile(const Runs& runs, u32 tile, u32 (&notes)[32][33]) {
  constexpr u32 SHORT_FROM = 6;  // of the tile's eight checkpoints lie in different runs
  const u32 first = tile * TILE_VALUES + lane_id() * 32;
  const Checkpoint checkpoint = runs.checkpoints[min(first, runs.available - 1) / CHECKPOINT_VALUES];
  const bool is_new = __shfl_up_sync(ALL_LANES, checkpoint.position, 1) != checkpoint.position;
  if (1 + __popc(__ballot_sync(ALL_LANES, is_new)) < SHORT_FROM) return expand_long_runs<T>(runs, tile);
  expand_short_runs<T>(runs, tile, notes);
}

DEVICE void expand_top_bit_first(const Runs& runs, u32 tile) {
  const u32 end = min((tile + 1) * TILE_VALUES, runs.available);
  for (u32 i = tile * TILE_VALUES + lane_id(); i < end; i += 32) {
    const u64 bit = (u64)i * runs.bit_width;
    const u32 bits = __byte_perm(Words(runs.bytes).load32(bit / 8), 0, 0x0123) << bit % 8;
    runs.expanded[i] = min(bits >> (32 - runs.bit_width), runs.ceiling);
  }
}

// Later kernels load whole rows of 32 values.
DEVICE void pad_last_row(const Runs& runs, u32 tile) {
  const u32 index = runs.available + lane_id();
  if (tile != (runs.available - 1) / TILE_VALUES || index >= (runs.available + 31) / 32 * 32) return;
  for (u32 byte = 0; byte < runs.item_bytes; byte++) runs.expanded[(u64)index * runs.item_bytes + byte] = 0;
}

// Expands a stream into one, two or four bytes for each value, or into a bitmap.
// Grid:    a warp for each tile.
// Failure: a level that a bitmap cannot hold.
KERNEL(TILE_THREADS) expand_runs(const Batch<RunsJob> batch) {
  __shared__ u32 notes[TILE_THREADS / 32][32][33];
  const auto work = warp_tile(batch);
  if (!work) return;
  const Runs& runs = runs_of(batch.pages[work.job->page], work.job->kind);
  if (work.tile * TILE_VALUES >= runs.available || runs.item_bytes == 0) return;
  if (work.job->kind != RunsKind::Indices && runs.bit_width == 1) {
    if (!expand_to_bitmap(runs, work.tile)) fail(batch, work.job->page, Fault::LevelRange);
    return;
  }
  pad_last_row(runs, work.tile);
  __syncwarp();
  if (runs.framing == Framing::BitPacked) return expand_top_bit_first(runs, work.tile);
  if (runs.item_bytes == 1) expand_tile<u8>(runs, work.tile, notes[warp_id()]);
  if (runs.item_bytes == 2) expand_tile<u16>(runs, work.tile, notes[warp_id()]);
  if (runs.item_bytes == 4) expand_tile<u32>(runs, work.tile, notes[warp_id()]);
}

"""Summing a node's rows by bin for all features, a block of features at a time.

Summing a node's rows by bin for the few features that it tries.

Most nodes of a deep tree are tiny, so they must never sweep all bins: they flag those that they
touch. For a large node the sweep is the cheaper.
"""

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.intrinsics import (
    add_pair,
    int64,
    lowest_bit,
    pointer,
    prefetch,
    take_flags,
)
from ensemble_core.runtime.jit import inline, subroutine
from ensemble_core.runtime.numerics import count_less
from ensemble_core.trees.growing.rows import bin_of, is_searched, span_of
from ensemble_core.trees.growing.workspace import LOOKAHEAD, TILE_ROWS, TreeParameters, Workspace

Range = tuple[int, int]  # From the first up to the second.
Block = tuple[Array, int]  # Some features' cells, and the first one's place among all.
Lanes = tuple[int, int]  # A row's G and H, or its packed word twice.


@inline
def add_to_cell(rules: TreeParameters, cells: Array, cell: int, lanes: Lanes) -> None:
    """Add a row's lanes, which are not packed, to a cell of any width."""
    g, h = lanes
    if rules.width == 1:
        add_pair(cells, 2 * cell, g, h)
    else:
        cells[cell * (rules.width + 1) + g] += h >> rules.count_bits
        cells[cell * (rules.width + 1) + rules.width] += h


@inline
def lanes_of(work: Workspace, row: int, is_packed: bool) -> Lanes:
    if is_packed:
        return work.words[row], work.words[row]
    return work.pairs[2 * row], work.pairs[2 * row + 1]


@inline
def read_row(
    work: Workspace, rules: TreeParameters, position: int, features: Range, is_packed: bool
) -> tuple[Array, Lanes]:
    """Return the bins and lanes of the row at a position, and prefetch those of a later one."""
    row, upcoming = int64(work.rows[position]), int64(work.rows[position + LOOKAHEAD])
    prefetch(work.by_row, upcoming * rules.n_features + features[0])
    prefetch(work.by_row, upcoming * rules.n_features + features[1] - 1)
    prefetch(work.words if is_packed else work.pairs, upcoming if is_packed else 2 * upcoming)
    return pointer(work.by_row, row * rules.n_features), lanes_of(work, row, is_packed)


@inline
def _cells_of(work: Workspace, block: Block, feature: int, is_packed: bool) -> Array:
    return pointer(block[0], (work.bin_starts[feature] - block[1]) * (2 - is_packed))


@inline
def _add(cells: Array, bin_: int, lanes: Lanes, is_packed: bool) -> None:
    if is_packed:
        cells[int64(bin_)] += lanes[0]
    else:
        add_pair(cells, 2 * int64(bin_), lanes[0], lanes[1])


@inline
def _add_rows(
    work: Workspace,
    rules: TreeParameters,
    tile: Range,
    features: Range,
    cells: Array,
    is_packed: bool,
) -> None:
    """Add the rows at some positions. Four of them share each turn of the inner loop."""
    block = cells, work.bin_starts[features[0]]
    n_grouped = tile[1] - tile[0] & -4 if rules.width == 1 else 0
    for position in range(tile[0], tile[0] + n_grouped, 4):
        a = read_row(work, rules, position, features, is_packed)
        b = read_row(work, rules, position + 1, features, is_packed)
        c = read_row(work, rules, position + 2, features, is_packed)
        d = read_row(work, rules, position + 3, features, is_packed)
        for feature in range(features[0], features[1]):
            own = _cells_of(work, block, feature, is_packed)
            _add(own, a[0][feature], a[1], is_packed)
            _add(own, b[0][feature], b[1], is_packed)
            _add(own, c[0][feature], c[1], is_packed)
            _add(own, d[0][feature], d[1], is_packed)
    for position in range(tile[0] + n_grouped, tile[1]):
        bins, lanes = read_row(work, rules, position, features, is_packed)
        for feature in range(features[0], features[1]):
            cell = work.bin_starts[feature] - block[1] + int64(bins[feature])
            if is_packed:
                cells[cell] += lanes[0]
            else:
                add_to_cell(rules, cells, cell, lanes)


@inline
def _column(
    work: Workspace, rules: TreeParameters, block: Block, feature: int, is_packed: bool
) -> tuple[Array, Array]:
    bins = pointer(work.by_column, feature * rules.n_rows)
    return _cells_of(work, block, feature, is_packed), bins


@inline
def _add_columns(
    work: Workspace,
    rules: TreeParameters,
    tile: Range,
    features: Range,
    cells: Array,
    is_packed: bool,
) -> None:
    """Add consecutive rows of two lanes, four columns at a time."""
    block = cells, work.bin_starts[features[0]]
    rest = features[1] - (features[1] - features[0]) % 4
    for feature in range(features[0], rest, 4):
        a = _column(work, rules, block, feature, is_packed)
        b = _column(work, rules, block, feature + 1, is_packed)
        c = _column(work, rules, block, feature + 2, is_packed)
        d = _column(work, rules, block, feature + 3, is_packed)
        for row in range(tile[0], tile[1]):
            lanes = lanes_of(work, row, is_packed)
            _add(a[0], a[1][row], lanes, is_packed)
            _add(b[0], b[1][row], lanes, is_packed)
            _add(c[0], c[1][row], lanes, is_packed)
            _add(d[0], d[1][row], lanes, is_packed)
    for feature in range(rest, features[1]):
        a = _column(work, rules, block, feature, is_packed)
        for row in range(tile[0], tile[1]):
            _add(a[0], a[1][row], lanes_of(work, row, is_packed), is_packed)


@subroutine
def _add_packed(
    work: Workspace,
    rules: TreeParameters,
    tile: Range,
    features: Range,
    cells: Array,
    by_column: bool,
) -> None:
    if by_column:
        _add_columns(work, rules, tile, features, cells, True)
    else:
        _add_rows(work, rules, tile, features, cells, True)


@subroutine
def _add_unpacked(
    work: Workspace,
    rules: TreeParameters,
    tile: Range,
    features: Range,
    cells: Array,
    by_column: bool,
) -> None:
    if by_column:
        _add_columns(work, rules, tile, features, cells, False)
    else:
        _add_rows(work, rules, tile, features, cells, False)


@inline
def _unpacked(rules: TreeParameters, word: int) -> Lanes:
    return word >> rules.packed_bits, word & (1 << rules.packed_bits) - 1


@subroutine
def _add_entries(
    work: Workspace, rules: TreeParameters, span: Array, features: Range, histogram: Array
) -> None:
    """Add rows but for their common bins, which are left to `fill_common_bin`."""
    first, stop = work.bin_starts[features[0]], work.bin_starts[features[1]]
    for position in range(span[0], span[1]):
        row, upcoming = int64(work.rows[position]), int64(work.rows[min(position + 4, span[1] - 1)])
        prefetch(work.entry_cells, work.row_starts[upcoming])
        lanes = lanes_of(work, row, rules.packed_bits > 0)
        lanes = _unpacked(rules, lanes[0]) if rules.packed_bits else lanes
        cells = pointer(work.entry_cells, work.row_starts[row])
        end = work.row_starts[row + 1] - work.row_starts[row]
        end = count_less(cells, end, stop) if features[1] < rules.n_features else end
        for entry in range(count_less(cells, end, first) if first else 0, end):
            add_to_cell(rules, histogram, int64(cells[entry]), lanes)


@subroutine
def _unpack(rules: TreeParameters, packed: Array, cells: Array, n_bins: int) -> None:
    """Move sums from packed cells to a block of a histogram."""
    for cell in range(n_bins):
        g, h = _unpacked(rules, packed[cell])
        cells[2 * cell] += g
        cells[2 * cell + 1] += h
        packed[cell] = 0


@inline
def _packed_cells(work: Workspace, rules: TreeParameters, task: int) -> Array:
    return pointer(work.packed_cells, task * (rules.block_bins + rules.scratch_bins))


@inline
def block_from(work: Workspace, rules: TreeParameters, first: int, stop: int) -> Range:
    """Return as many features as stay in cache together, from the first on."""
    last = stop if rules.has_entries else first + 1
    while last < stop and work.bin_starts[last + 1] - work.bin_starts[first] <= rules.block_bins:
        last += 1
    return first, last


@subroutine
def fill_block(
    work: Workspace,
    rules: TreeParameters,
    task: int,
    node: int,
    shards: Range,
    features: Range,
    histogram: Array,
) -> None:
    """Make a block of a histogram hold the sums of a node's rows in some shards."""
    first = work.bin_starts[features[0]]
    n_bins = work.bin_starts[features[1]] - first
    cells = pointer(histogram, first * (rules.width + 1))
    for cell in range(n_bins * (rules.width + 1)):
        cells[cell] = 0
    packed, room = _packed_cells(work, rules, task), TILE_ROWS
    for shard in range(shards[0], shards[1]):
        span = span_of(work, rules, node, 2 * shard)
        if rules.has_entries:
            _add_entries(work, rules, span, features, histogram)
            continue
        # The root's rows are consecutive if those of weight 0 are added too, as a few may be.
        by_column = node == 0 and rules.width == 1 and 4 * (span[3] - span[2]) <= span[1] - span[0]
        start, stop = span[0], span[3 if by_column else 1]
        while start < stop:
            tile = start, min(start + room, stop)
            if rules.packed_bits:
                _add_packed(work, rules, tile, features, packed, by_column)
            else:
                _add_unpacked(work, rules, tile, features, cells, by_column)
            start, room = tile[1], room - (tile[1] - tile[0]) or TILE_ROWS
            if rules.packed_bits and room == TILE_ROWS:
                _unpack(rules, packed, cells, n_bins)
    if rules.packed_bits and room < TILE_ROWS:
        _unpack(rules, packed, cells, n_bins)


@inline
def fill_common_bin(
    rules: TreeParameters, cells: Array, n_bins: int, common: int, totals: Array
) -> int:
    """Give a feature's common bin whatever its bins lack of the totals. Return the others' H."""
    n_lanes = rules.width + 1
    if rules.width == 1:
        g, h = totals[0], totals[1]
        for bin_ in range(n_bins):
            g, h = g - cells[2 * bin_], h - cells[2 * bin_ + 1]
        add_pair(cells, 2 * common, g, h)
    for lane in range(n_lanes if rules.width > 1 else 0):
        rest = totals[lane]
        for bin_ in range(n_bins):
            rest -= cells[bin_ * n_lanes + lane]
        cells[common * n_lanes + lane] += rest
    return int64(totals[rules.width] - cells[common * n_lanes + rules.width])


@inline
def list_filled(cells: Array, n_bins: int, width: int, order: Array) -> int:
    """List the bins that hold rows, the missing values' aside; return how many."""
    n_listed = 0
    for bin_ in range(1, n_bins):
        order[n_listed] = bin_
        n_listed += int(cells[bin_ * (width + 1) + width] != 0)
    return n_listed


@inline
def _add_tried_rows(
    work: Workspace,
    rules: TreeParameters,
    span: Array,
    tried: Array,
    n_tried: int,
    flags_bins: bool,
) -> None:
    for position in range(span[0], span[1]):
        bins, lanes = read_row(work, rules, position, (0, rules.n_features), False)
        for place in range(n_tried):
            cell = work.tried_starts[place] + int64(bins[tried[place]])
            add_to_cell(rules, work.histograms, cell, lanes)
            if flags_bins:
                work.occupied[cell] = 1


@inline
def _add_entry(work: Workspace, rules: TreeParameters, row: int, cell: int, common: int) -> None:
    """Move a row from the common bin's cell to its own."""
    g, h = lanes_of(work, row, False)
    add_to_cell(rules, work.histograms, cell, (g, h))
    if rules.width == 1:
        add_to_cell(rules, work.histograms, common, (-g, -h))
    else:
        work.histograms[common * (rules.width + 1) + g] -= h >> rules.count_bits
        work.histograms[common * (rules.width + 1) + rules.width] -= h
    work.occupied[cell] = 1


@subroutine
def _add_sparse(
    work: Workspace, rules: TreeParameters, span: Array, tried: Array, n_tried: int, totals: Array
) -> None:
    for position in range(span[0], span[1]):
        work.is_in_node[work.rows[position]] = 1
    for place in range(n_tried):
        feature, start = tried[place], work.tried_starts[place]
        common = start + work.common_bin[feature]
        rest = pointer(work.histograms, common * (rules.width + 1))
        for lane in range(rules.width + 1):
            rest[lane] = totals[lane]
        if is_searched(work, feature, span):
            for position in range(span[0], span[1]):
                row = int64(work.rows[position])
                _add_entry(work, rules, row, start + bin_of(work, feature, row), common)
        else:
            for entry in range(work.column_starts[feature], work.column_starts[feature + 1]):
                row = int64(work.entry_rows[entry])
                if work.is_in_node[row]:
                    _add_entry(work, rules, row, start + int64(work.entry_bins[entry]), common)
        work.occupied[common] = rest[rules.width] != 0
    for position in range(span[0], span[1]):
        work.is_in_node[work.rows[position]] = 0


@inline
def fill_tried(
    work: Workspace, rules: TreeParameters, span: Array, tried: Array, n_tried: int, totals: Array
) -> bool:
    """Add a node's rows to the zeroed cells of some features. Return whether bins were flagged."""
    start = 0
    for place in range(n_tried):
        work.tried_starts[place] = start
        start += (work.bin_starts[tried[place] + 1] - work.bin_starts[tried[place]] + 63) & -64
    work.tried_starts[n_tried] = start
    if rules.is_sparse:
        _add_sparse(work, rules, span, tried, n_tried, totals)
    elif span[1] - span[0] < 2 * rules.scratch_bins:
        _add_tried_rows(work, rules, span, tried, n_tried, True)
    else:  # A literal argument gives each case a loop of its own.
        _add_tried_rows(work, rules, span, tried, n_tried, False)
        return False
    return True


@inline
def list_flagged(occupied: Array, n_bins: int, order: Array) -> int:
    """List the flagged bins, the missing values' aside, and clear the flags; return how many."""
    n_listed = 0
    for first in range(0, n_bins, 64):
        mask = take_flags(occupied, first) & (-1 if first else -2)
        while mask:
            order[n_listed] = first + lowest_bit(mask)
            mask &= mask - 1
            n_listed += 1
    return n_listed

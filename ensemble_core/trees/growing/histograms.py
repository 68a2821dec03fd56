"""Building histograms: summing the G and H of a node's rows for each bin of each feature.

`fill_histogram_block` serves `by_level`, and fills all features, in blocks that fit the cache.
Its inner loops are `_add_rows`, `_add_columns` and `_add_vectors`.

`fill_tried_histograms` serves `by_node`, and fills only the features that a node has drawn. Most
nodes of a deep tree are tiny, so it flags the bins that it touches and only those are scanned.
"""

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.intrinsics import (
    add_fours,
    add_pair,
    int64,
    load_four,
    lowest_bit,
    pointer,
    prefetch,
    store_four,
    take_flags,
)
from ensemble_core.runtime.jit import inline, subroutine
from ensemble_core.runtime.numerics import count_less
from ensemble_core.trees.growing.fixed_point import add_halves, add_vector, words_per_row
from ensemble_core.trees.growing.partition import sparse_bin, uses_binary_search
from ensemble_core.trees.growing.workspace import (
    LOOKAHEAD,
    PACKED_TILE_ROWS,
    TreeParameters,
    Workspace,
    row_span,
)

Range = tuple[int, int]  # A start and a stop.
FeatureCells = tuple[
    Array, int
]  # The cells of some features, and the index of the first of those cells.
RowValues = tuple[int, int]  # A row's G and H, or its packed word twice.


@inline
def _has_class_channels(params: TreeParameters) -> bool:
    return params.has_labels & (params.width > 1)


@inline
def _add_to_cell(params: TreeParameters, cells: Array, cell: int, values: RowValues) -> None:
    """Add a row's two words to a cell, or its weight to the channel of its class."""
    g, h = values
    if not _has_class_channels(params):
        add_pair(cells, 2 * cell, g, h)
    else:
        cells[cell * (params.width + 1) + g] += h >> params.count_bits
        cells[cell * (params.width + 1) + params.width] += h


@inline
def _row_values(work: Workspace, row: int, is_packed: bool) -> RowValues:
    if is_packed:
        return work.words[row], work.words[row]
    return work.pairs[2 * row], work.pairs[2 * row + 1]


@inline
def _read_row(
    work: Workspace, params: TreeParameters, position: int, features: Range, is_packed: bool
) -> tuple[Array, RowValues]:
    """Return the bins, G and H of the row at a position, and prefetch those of a later row."""
    row, upcoming = int64(work.rows[position]), int64(work.rows[position + LOOKAHEAD])
    prefetch(work.by_row, upcoming * params.n_features + features[0])
    prefetch(work.by_row, upcoming * params.n_features + features[1] - 1)
    prefetch(work.words if is_packed else work.pairs, upcoming if is_packed else 2 * upcoming)
    return pointer(work.by_row, row * params.n_features), _row_values(work, row, is_packed)


@inline
def _cells_of(work: Workspace, block: FeatureCells, feature: int, is_packed: bool) -> Array:
    return pointer(block[0], (work.bin_starts[feature] - block[1]) * (2 - is_packed))


@inline
def _add(cells: Array, bin_: int, values: RowValues, is_packed: bool) -> None:
    if is_packed:
        cells[int64(bin_)] += values[0]
    else:
        add_pair(cells, 2 * int64(bin_), values[0], values[1])


@inline
def _add_rows(
    work: Workspace,
    params: TreeParameters,
    tile: Range,
    features: Range,
    cells: Array,
    is_packed: bool,
) -> None:
    """Add the rows at some positions to the cells. The inner loop is unrolled over four rows."""
    block = cells, work.bin_starts[features[0]]
    n_grouped = tile[1] - tile[0] & -4 if not _has_class_channels(params) else 0
    for position in range(tile[0], tile[0] + n_grouped, 4):
        a = _read_row(work, params, position, features, is_packed)
        b = _read_row(work, params, position + 1, features, is_packed)
        c = _read_row(work, params, position + 2, features, is_packed)
        d = _read_row(work, params, position + 3, features, is_packed)
        for feature in range(features[0], features[1]):
            target = _cells_of(work, block, feature, is_packed)
            _add(target, a[0][feature], a[1], is_packed)
            _add(target, b[0][feature], b[1], is_packed)
            _add(target, c[0][feature], c[1], is_packed)
            _add(target, d[0][feature], d[1], is_packed)
    for position in range(tile[0] + n_grouped, tile[1]):
        bins, values = _read_row(work, params, position, features, is_packed)
        for feature in range(features[0], features[1]):
            cell = work.bin_starts[feature] - block[1] + int64(bins[feature])
            if is_packed:
                cells[cell] += values[0]
            else:
                _add_to_cell(params, cells, cell, values)


@inline
def _column(
    work: Workspace, params: TreeParameters, block: FeatureCells, feature: int, is_packed: bool
) -> tuple[Array, Array]:
    bins = pointer(work.by_column, feature * params.n_rows)
    return _cells_of(work, block, feature, is_packed), bins


@inline
def _add_columns(
    work: Workspace,
    params: TreeParameters,
    tile: Range,
    features: Range,
    cells: Array,
    is_packed: bool,
) -> None:
    """Add consecutive rows of one or two words. The inner loop is unrolled over four columns."""
    block = cells, work.bin_starts[features[0]]
    rest = features[1] - (features[1] - features[0]) % 4
    for feature in range(features[0], rest, 4):
        a = _column(work, params, block, feature, is_packed)
        b = _column(work, params, block, feature + 1, is_packed)
        c = _column(work, params, block, feature + 2, is_packed)
        d = _column(work, params, block, feature + 3, is_packed)
        for row in range(tile[0], tile[1]):
            values = _row_values(work, row, is_packed)
            _add(a[0], a[1][row], values, is_packed)
            _add(b[0], b[1][row], values, is_packed)
            _add(c[0], c[1][row], values, is_packed)
            _add(d[0], d[1][row], values, is_packed)
    for feature in range(rest, features[1]):
        a = _column(work, params, block, feature, is_packed)
        for row in range(tile[0], tile[1]):
            _add(a[0], a[1][row], _row_values(work, row, is_packed), is_packed)


@subroutine
def _add_packed(
    work: Workspace,
    params: TreeParameters,
    tile: Range,
    features: Range,
    cells: Array,
    by_column: bool,
) -> None:
    if by_column:
        _add_columns(work, params, tile, features, cells, True)
    else:
        _add_rows(work, params, tile, features, cells, True)


@subroutine
def _add_pairs(
    work: Workspace,
    params: TreeParameters,
    tile: Range,
    features: Range,
    cells: Array,
    by_column: bool,
) -> None:
    if by_column:
        _add_columns(work, params, tile, features, cells, False)
    else:
        _add_rows(work, params, tile, features, cells, False)


@inline
def _read_vector(
    work: Workspace, params: TreeParameters, position: int, features: Range, n_words: int
) -> tuple[Array, Array]:
    """Like `_read_row`, for a row that has a value for every channel."""
    row, upcoming = int64(work.rows[position]), int64(work.rows[position + LOOKAHEAD])
    prefetch(work.by_row, upcoming * params.n_features + features[0])
    prefetch(work.by_row, upcoming * params.n_features + features[1] - 1)
    prefetch(work.pairs, upcoming * n_words)
    return pointer(work.by_row, row * params.n_features), pointer(work.pairs, row * n_words)


@inline
def _add_four(cells: Array, bin_: int, n_words: int, four: Array) -> None:
    store_four(
        cells, int64(bin_) * n_words, add_fours(load_four(cells, int64(bin_) * n_words), four)
    )


@inline
def _add_vector_rows(
    work: Workspace,
    params: TreeParameters,
    tile: Range,
    features: Range,
    cells: Array,
    n_words: int,
) -> None:
    """Like `_add_rows`, for rows whose words are a multiple of four."""
    first, rest = work.bin_starts[features[0]], tile[0] + (tile[1] - tile[0] & -4)
    for position in range(tile[0], rest, 4):
        a = _read_vector(work, params, position, features, n_words)
        b = _read_vector(work, params, position + 1, features, n_words)
        c = _read_vector(work, params, position + 2, features, n_words)
        d = _read_vector(work, params, position + 3, features, n_words)
        for word in range(0, n_words, 4):
            of_a, of_b = load_four(a[1], word), load_four(b[1], word)
            of_c, of_d = load_four(c[1], word), load_four(d[1], word)
            for feature in range(features[0], features[1]):
                target = pointer(cells, (work.bin_starts[feature] - first) * n_words + word)
                _add_four(target, a[0][feature], n_words, of_a)
                _add_four(target, b[0][feature], n_words, of_b)
                _add_four(target, c[0][feature], n_words, of_c)
                _add_four(target, d[0][feature], n_words, of_d)
    for position in range(rest, tile[1]):
        bins, vector = _read_vector(work, params, position, features, n_words)
        for feature in range(features[0], features[1]):
            cell = work.bin_starts[feature] - first + int64(bins[feature])
            add_vector(pointer(cells, cell * n_words), vector, n_words)


@inline
def _add_vector_columns(
    work: Workspace, params: TreeParameters, tile: Range, features: Range, cells: Array
) -> None:
    """Like `_add_columns`, for rows of four words."""
    first = work.bin_starts[features[0]]
    for feature in range(features[0], features[1]):
        target = pointer(cells, (work.bin_starts[feature] - first) * 4)
        bins = pointer(work.by_column, feature * params.n_rows)
        for row in range(tile[0], tile[1]):
            _add_four(target, bins[row], 4, load_four(work.pairs, 4 * row))


@subroutine
def _add_vectors(
    work: Workspace,
    params: TreeParameters,
    tile: Range,
    features: Range,
    cells: Array,
    by_column: bool,
) -> None:
    if words_per_row(params) > 4:
        _add_vector_rows(work, params, tile, features, cells, words_per_row(params))
    elif by_column:
        _add_vector_columns(work, params, tile, features, cells)
    else:  # A literal argument makes numba compile a separate loop.
        _add_vector_rows(work, params, tile, features, cells, 4)


@inline
def _add_row_vector(
    work: Workspace, params: TreeParameters, cells: Array, cell: int, row: int
) -> None:
    n_channels = params.width + 1
    add_vector(pointer(cells, cell * n_channels), pointer(work.pairs, row * n_channels), n_channels)


@inline
def _unpacked(params: TreeParameters, word: int) -> RowValues:
    return word >> params.packed_bits, word & (1 << params.packed_bits) - 1


@subroutine
def _add_entries(
    work: Workspace, params: TreeParameters, span: Array, features: Range, histogram: Array
) -> None:
    """Add the listed entries of some rows. `fill_common_bin` later supplies the common bins."""
    first, stop = work.bin_starts[features[0]], work.bin_starts[features[1]]
    for position in range(span[0], span[1]):
        row, upcoming = int64(work.rows[position]), int64(work.rows[min(position + 4, span[1] - 1)])
        prefetch(work.entry_cells, work.row_starts[upcoming])
        cells = pointer(work.entry_cells, work.row_starts[row])
        end = work.row_starts[row + 1] - work.row_starts[row]
        end = count_less(cells, end, stop) if features[1] < params.n_features else end
        begin = count_less(cells, end, first) if first else 0
        if params.has_vectors:
            for entry in range(begin, end):
                _add_row_vector(work, params, histogram, int64(cells[entry]), row)
            continue
        values = _row_values(work, row, params.packed_bits > 0)
        values = _unpacked(params, values[0]) if params.packed_bits else values
        for entry in range(begin, end):
            _add_to_cell(params, histogram, int64(cells[entry]), values)


@subroutine
def _unpack(params: TreeParameters, packed: Array, cells: Array, n_bins: int) -> None:
    """Move sums from packed cells to a block of a histogram."""
    if params.has_vectors:
        n_words = n_bins * (params.width + 1) // 2
        add_halves(cells, packed, n_words)
        for word in range(n_words):
            packed[word] = 0
        return
    for cell in range(n_bins):
        g, h = _unpacked(params, packed[cell])
        cells[2 * cell] += g
        cells[2 * cell + 1] += h
        packed[cell] = 0


@inline
def _packed_cells(work: Workspace, params: TreeParameters, task: int) -> Array:
    return pointer(
        work.packed_cells,
        task * (params.block_bins + params.scratch_bins) * (params.width + 1) // 2,
    )


@inline
def next_feature_block(work: Workspace, params: TreeParameters, first: int, stop: int) -> Range:
    """Return as many features as stay in cache together, from the first on."""
    last = stop if params.has_entries else first + 1
    while last < stop and work.bin_starts[last + 1] - work.bin_starts[first] <= params.block_bins:
        last += 1
    return first, last


@subroutine
def fill_histogram_block(
    work: Workspace,
    params: TreeParameters,
    task: int,
    node: int,
    shards: Range,
    features: Range,
    histogram: Array,
) -> None:
    """Fill a block of a histogram from the rows that a node has in some shards."""
    first = work.bin_starts[features[0]]
    n_bins = work.bin_starts[features[1]] - first
    cells = pointer(histogram, first * (params.width + 1))
    for cell in range(n_bins * (params.width + 1)):
        cells[cell] = 0
    packed, room = _packed_cells(work, params, task), PACKED_TILE_ROWS
    target, n_words = packed if params.packed_bits else cells, words_per_row(params)
    may_use_columns = n_words <= 4 and not _has_class_channels(params)
    for shard in range(shards[0], shards[1]):
        span = row_span(work, params, node, 2 * shard)
        if params.has_entries:
            _add_entries(work, params, span, features, histogram)
            continue
        # The root's rows are consecutive if those of weight 0 are added too, as a few may be.
        by_column = node == 0 and may_use_columns and 4 * (span[3] - span[2]) <= span[1] - span[0]
        start, stop = span[0], span[3 if by_column else 1]
        while start < stop:
            tile = start, min(start + room, stop)
            if n_words > 2:
                _add_vectors(work, params, tile, features, target, by_column)
            elif params.packed_bits and not params.has_vectors:
                _add_packed(work, params, tile, features, target, by_column)
            else:
                _add_pairs(work, params, tile, features, target, by_column)
            start, room = tile[1], room - (tile[1] - tile[0]) or PACKED_TILE_ROWS
            if params.packed_bits and room == PACKED_TILE_ROWS:
                _unpack(params, packed, cells, n_bins)
    if params.packed_bits and room < PACKED_TILE_ROWS:
        _unpack(params, packed, cells, n_bins)


@inline
def fill_common_bin(
    params: TreeParameters, cells: Array, n_bins: int, common: int, totals: Array
) -> int:
    """Set a feature's common bin to the totals minus its other bins. Return the others' H."""
    n_channels = params.width + 1
    if params.width == 1:
        g, h = totals[0], totals[1]
        for bin_ in range(n_bins):
            g, h = g - cells[2 * bin_], h - cells[2 * bin_ + 1]
        add_pair(cells, 2 * common, g, h)
    for channel in range(n_channels if params.width > 1 else 0):
        rest = totals[channel]
        for bin_ in range(n_bins):
            rest -= cells[bin_ * n_channels + channel]
        cells[common * n_channels + channel] += rest
    return int64(totals[params.width] - cells[common * n_channels + params.width])


@inline
def list_filled_bins(cells: Array, n_bins: int, width: int, order: Array) -> int:
    """Write the non-empty bins to `order`, except the missing bin, and return their number."""
    n_listed = 0
    for bin_ in range(1, n_bins):
        order[n_listed] = bin_
        n_listed += int(cells[bin_ * (width + 1) + width] != 0)
    return n_listed


@inline
def _add_tried_rows(
    work: Workspace,
    params: TreeParameters,
    span: Array,
    tried: Array,
    n_tried: int,
    flags_bins: bool,
) -> None:
    for position in range(span[0], span[1]):
        bins, values = _read_row(work, params, position, (0, params.n_features), False)
        for place in range(n_tried):
            cell = work.tried_starts[place] + int64(bins[tried[place]])
            _add_to_cell(params, work.histograms, cell, values)
            if flags_bins:
                work.occupied[cell] = 1


@subroutine
def _add_tried_vectors(
    work: Workspace, params: TreeParameters, span: Array, tried: Array, n_tried: int
) -> None:
    n_channels = params.width + 1
    for position in range(span[0], span[1]):
        bins, vector = _read_vector(work, params, position, (0, params.n_features), n_channels)
        for place in range(n_tried):
            cell = work.tried_starts[place] + int64(bins[tried[place]])
            add_vector(pointer(work.histograms, cell * n_channels), vector, n_channels)
            work.occupied[cell] = 1


@inline
def _add_entry(work: Workspace, params: TreeParameters, row: int, cell: int, common: int) -> None:
    """Move a row from the cell of the common bin to the cell of its actual bin."""
    work.occupied[cell] = 1
    if params.has_vectors:
        _add_row_vector(work, params, work.histograms, cell, row)
        n_channels = params.width + 1
        for channel in range(n_channels):
            work.histograms[common * n_channels + channel] -= work.pairs[row * n_channels + channel]
        return
    g, h = _row_values(work, row, False)
    _add_to_cell(params, work.histograms, cell, (g, h))
    if params.width == 1:
        _add_to_cell(params, work.histograms, common, (-g, -h))
    else:
        work.histograms[common * (params.width + 1) + g] -= h >> params.count_bits
        work.histograms[common * (params.width + 1) + params.width] -= h


@subroutine
def _add_sparse(
    work: Workspace, params: TreeParameters, span: Array, tried: Array, n_tried: int, totals: Array
) -> None:
    for position in range(span[0], span[1]):
        work.is_in_node[work.rows[position]] = 1
    for place in range(n_tried):
        feature, start = tried[place], work.tried_starts[place]
        common = start + work.common_bin[feature]
        rest = pointer(work.histograms, common * (params.width + 1))
        for channel in range(params.width + 1):
            rest[channel] = totals[channel]
        if uses_binary_search(work, feature, span):
            for position in range(span[0], span[1]):
                row = int64(work.rows[position])
                _add_entry(work, params, row, start + sparse_bin(work, feature, row), common)
        else:
            for entry in range(work.column_starts[feature], work.column_starts[feature + 1]):
                row = int64(work.entry_rows[entry])
                if work.is_in_node[row]:
                    _add_entry(work, params, row, start + int64(work.entry_bins[entry]), common)
        work.occupied[common] = rest[params.width] != 0
    for position in range(span[0], span[1]):
        work.is_in_node[work.rows[position]] = 0


@inline
def fill_tried_histograms(
    work: Workspace, params: TreeParameters, span: Array, tried: Array, n_tried: int, totals: Array
) -> bool:
    """Add a node's rows to the zeroed cells of some features. Return whether bins were flagged."""
    start = 0
    for place in range(n_tried):
        work.tried_starts[place] = start
        start += (work.bin_starts[tried[place] + 1] - work.bin_starts[tried[place]] + 63) & -64
    work.tried_starts[n_tried] = start
    if params.is_sparse:
        _add_sparse(work, params, span, tried, n_tried, totals)
    elif params.has_vectors:
        _add_tried_vectors(work, params, span, tried, n_tried)
    elif span[1] - span[0] < 2 * params.scratch_bins:
        _add_tried_rows(work, params, span, tried, n_tried, True)
    else:  # A literal argument makes numba compile a separate loop for each case.
        _add_tried_rows(work, params, span, tried, n_tried, False)
        return False
    return True


@inline
def list_flagged_bins(occupied: Array, n_bins: int, order: Array) -> int:
    """Like `list_filled_bins`, but read the bins from their flags, and clear the flags."""
    n_listed = 0
    for first in range(0, n_bins, 64):
        mask = take_flags(occupied, first) & (-1 if first else -2)
        while mask:
            order[n_listed] = first + lowest_bit(mask)
            mask &= mask - 1
            n_listed += 1
    return n_listed

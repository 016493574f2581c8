"""The covariates as a sparse float64 design matrix."""

from functools import cached_property

import numpy as np
import tensorflow as tf
from scipy import sparse

from textrisk_tf.layers.covariate_encoding import compute_numeric_basis, get_coefficient_slices
from textrisk_tf.schema.model_schema import Schema


class CovariateDesign:
    """A design matrix with an intercept column, followed by one block of columns for each covariate.

    A categorical covariate has one column for each level, and a last one for unseen levels.

    Attributes:
        schema: The covariates' names and types.
        blocks: By covariate name, its slice of the columns.
        matrix: The CSR matrix, `[row_count, column_count]`.
        column_count: The number of columns.
    """

    def __init__(self, schema: Schema, columns: dict[str, np.ndarray], row_count: int) -> None:
        self.schema = schema
        self.blocks = get_coefficient_slices(schema)
        submatrices = [np.ones((row_count, 1))]
        for column in schema.numeric:
            submatrices.append(compute_numeric_basis(column, tf.constant(columns[column.name])).numpy())
        for category in schema.categorical:
            block_width = len(category.levels) + 1
            level_indices = columns[category.name] % block_width
            row_pointers = np.arange(row_count + 1)
            one_hot = sparse.csr_array((np.ones(row_count), level_indices, row_pointers), (row_count, block_width))
            submatrices.append(one_hot)
        self.matrix = sparse.hstack([sparse.csr_array(submatrix) for submatrix in submatrices], format="csr")
        self.column_count = self.matrix.shape[1]

    def make_mask(self, *indices: slice | int) -> np.ndarray:
        """Return a boolean mask `[column_count]` that is true at `indices`."""
        mask = np.zeros(self.column_count, bool)
        for index in indices:
            mask[index] = True
        return mask

    @cached_property
    def credibility_mask(self) -> np.ndarray:
        """The columns of the categorical covariates that get credibility weighting."""
        return self.make_mask(*(self.blocks[column.name] for column in self.schema.categorical if column.credibility))

    @cached_property
    def redundant_mask(self) -> np.ndarray:
        """The base-level and unseen-level columns of the categorical covariates without credibility weighting."""
        blocks = [self.blocks[column.name] for column in self.schema.categorical if not column.credibility]
        return self.make_mask(*(block.start for block in blocks), *(block.stop - 1 for block in blocks))

    @cached_property
    def trend_mask(self) -> np.ndarray:
        """The slope columns of the trends."""
        return self.make_mask(*(self.blocks[column.name].start for column in self.schema.numeric if column.trend))

    @cached_property
    def trend_curve_mask(self) -> np.ndarray:
        """The curve columns that follow a trend's slope column."""
        curve_slices = []
        for column in self.schema.numeric:
            if column.trend and column.knots:
                slope_index = self.blocks[column.name].start
                curve_slices.append(slice(slope_index + 1, slope_index + len(column.knots)))
        return self.make_mask(*curve_slices)

    @cached_property
    def signs(self) -> np.ndarray:
        """For each column, 1 or -1 if a monotone covariate constrains its coefficient's sign, and otherwise 0."""
        signs = np.zeros(self.column_count)
        for column in self.schema.numeric:
            block = self.blocks[column.name]
            signs[block.start : block.stop - column.flags_missing] = column.monotone
        return signs

    def get_shrinkage_blocks(self) -> list[slice]:
        """Return the column slices that share one penalty: a categorical covariate's levels, or a curve's ramps."""
        blocks = [self.blocks[column.name] for column in self.schema.categorical]
        for column in self.schema.numeric:
            if column.knots:
                start = self.blocks[column.name].start + column.has_slope
                blocks.append(slice(start, start + len(column.knots) - 1))
        return blocks

"""Tables, claim notes, NMVCCS XML and simulations."""

from textrisk_tf.data.nmvccs import read_nmvccs
from textrisk_tf.data.notes import join_notes
from textrisk_tf.data.pair_simulation import simulate_from_pairs
from textrisk_tf.data.simulation import simulate_claims
from textrisk_tf.data.table_reader import ReadOptions, iter_table, read_table
from textrisk_tf.data.table_writer import write_table

__all__ = [
    "ReadOptions",
    "iter_table",
    "join_notes",
    "read_nmvccs",
    "read_table",
    "simulate_claims",
    "simulate_from_pairs",
    "write_table",
]

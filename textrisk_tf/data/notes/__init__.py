"""Joining a table of dated notes to a table of claims, using only the notes written by a cut-off."""

from textrisk_tf.data.notes.cutoffs import Cutoffs
from textrisk_tf.data.notes.join import NoteJoin, join_notes

__all__ = ["Cutoffs", "NoteJoin", "join_notes"]

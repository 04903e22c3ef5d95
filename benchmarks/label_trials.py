"""Runs curation's label checks on analyzed photos under any assignment of names."""

import argparse
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np

from app.jobs.local_executor import LocalExecutor
from benchmarks.projects import create_collected_project, create_settings, load_analyzed_items
from curation.config.settings import Strictness
from curation.faces.embedding import embedders
from curation.steps.load_embeddings import load_full_face_embeddings, load_second_views, load_upper_face_embeddings
from curation.verdicts import face_selection, identity


def create_parser(description):
    """Return a parser of the options that `open_label_trials` reads."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--faces", type=lambda text: Path(text).resolve(), default="../shared/faces")
    parser.add_argument("--embedder", default=embedders.DLIB_MODEL_NAME, help="a model name or an ONNX file")
    parser.add_argument("--strictness", choices=get_args(Strictness.__value__), default="medium")
    parser.add_argument("--tuning", action="store_true", help="use only the photos on which thresholds may be chosen")
    parser.add_argument("--keep", type=Path, help="a directory in which to keep the analyzed projects between runs")
    return parser


@contextmanager
def open_label_trials(options, *directory_names):
    """Yield `LabelTrials` for the photos in `directory_names`, which are relative to `options.faces`."""
    settings = create_settings(options.embedder)
    settings = replace(settings, curate=replace(settings.curate, strictness=options.strictness))
    root = options.keep and options.keep / "+".join(directory_names).replace("/", "-")
    with (
        create_collected_project(*(options.faces / name for name in directory_names), root=root) as project,
        LocalExecutor(project.catalog) as executor,
    ):
        yield LabelTrials(project, settings.curate, executor)


class LabelTrials:
    """A project's `items` by source path. Embeddings are computed on demand, by the steps that `curate` uses."""

    def __init__(self, project, settings, executor):
        self.project = project
        self.settings = settings
        self.executor = executor
        self.items = load_analyzed_items(project, settings, executor)
        self.model_name = embedders.get_model_name(settings.embedder)

    def load_embeddings(self, items):
        """Return the full-face embeddings of the candidates of `items`, and set each candidate's `row`."""
        return load_full_face_embeddings(self.project, self.settings, self.model_name, items, self.executor)

    def check_labels(self, genuine_items, injected_pairs):
        """Check `genuine_items` and the (item, person id) `injected_pairs` together, in shuffled order.

        Returns copies of the genuine items and of the injected items, with verdicts.
        """
        items = build_tagged_items(genuine_items, injected_pairs)
        order = np.random.default_rng(0).permutation(len(items))
        usable_items = [items[row] for row in order if items[row].candidates]
        context = self.project, self.settings, self.model_name
        embeddings = face_selection.select_candidate_faces(usable_items, partial(self.load_embeddings, usable_items))
        embeddings = load_upper_face_embeddings(*context, usable_items, embeddings, self.executor)
        face_selection.select_tagged_faces(usable_items, embeddings)
        embeddings = load_upper_face_embeddings(*context, usable_items, embeddings, self.executor)
        embed_second_views = partial(load_second_views, *context, self.executor)
        identity.check_labels(usable_items, embeddings, {}, self.settings.strictness, embed_second_views)
        return items[: len(genuine_items)], items[len(genuine_items) :]


def build_tagged_items(genuine_items, injected_pairs):
    """Return copies, with new tag ids, of `genuine_items` and of the (item, person id) `injected_pairs`."""
    assignments = [(item, item.person_id) for item in genuine_items] + injected_pairs
    return [replace(item, tag_id=tag_id, person_id=person) for tag_id, (item, person) in enumerate(assignments, 1)]

"""Turns classifiers and embedding models into experts. Needs the `models` extra."""

from fusiond_client.models.classifier import ClassifierExpert
from fusiond_client.models.cohort import Cohort
from fusiond_client.models.doubts import Doubt, GalleryWarning
from fusiond_client.models.embedding import EmbeddingExpert
from fusiond_client.models.ensembles import RandomizedLDA, RandomizedNearestMean, RandomizedQDA

__all__ = [
    "ClassifierExpert",
    "Cohort",
    "Doubt",
    "EmbeddingExpert",
    "GalleryWarning",
    "RandomizedLDA",
    "RandomizedNearestMean",
    "RandomizedQDA",
]

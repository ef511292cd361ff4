"""Consensus subtypes from scikit-learn and SciPy."""

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import pdist
from sklearn.cluster import KMeans
from sklearn.preprocessing import StandardScaler


def subtype(values, populations, n_groups, *, iterations=100, sample_size=500):
    """Each population's group, in order of name. It is told how many groups there are."""
    rng, points = np.random.default_rng(0), StandardScaler().fit_transform(values)
    codes = np.unique(populations, return_inverse=True)[1]
    groups = [np.flatnonzero(codes == code) for code in range(codes.max() + 1)]
    distances = []
    for iteration in range(iterations):
        rows = np.concatenate([rng.choice(g, sample_size, len(g) < sample_size) for g in groups])
        for n in range(2, 6):
            labels = KMeans(n, n_init=1, random_state=iteration).fit_predict(points[rows])
            counts = np.bincount(codes[rows] * n + labels, minlength=len(groups) * n)
            distances.append(pdist(counts.reshape(-1, n), "jensenshannon"))
    return fcluster(linkage(np.mean(distances, axis=0), "ward"), n_groups, "maxclust")

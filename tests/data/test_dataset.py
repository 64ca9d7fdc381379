import numpy as np

from corundum.data.dataset import Examples


def test_channel_statistics_of_more_images_than_one_part_holds():
    rng = np.random.default_rng(0)
    images = (rng.standard_normal((301, 2, 30, 40)) * [[[1]], [[5]]] + [[[1e4]], [[-3]]]).astype(np.float32)
    mean, std = Examples(images, np.zeros(301, np.int64)).channel_statistics()
    np.testing.assert_allclose(mean, images.astype(float).mean((0, 2, 3)))
    np.testing.assert_allclose(std, images.astype(float).std((0, 2, 3)))

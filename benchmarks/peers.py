"""The recipes that users would otherwise write. Each is given the true nucleus radius."""

import cv2
import numpy as np
from scipy import ndimage
from skimage import feature, filters, measure, morphology, segmentation

PEAK_SPACING_RADII = 0.7


def get_true_radius(truth):
    areas = np.unique(truth[truth > 0], return_counts=True)[1]
    return float(np.sqrt(np.median(areas) / np.pi)) if len(areas) else 10.0


def _spacing(radius):
    return max(round(PEAK_SPACING_RADII * radius), 1)


def segment_with_opencv(image, radius):
    """Blur, Otsu, distance transform, peaks by dilation, `cv2.watershed`."""
    smooth = cv2.GaussianBlur(image, (0, 0), 1.0)
    grey = cv2.normalize(smooth, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    _, mask = cv2.threshold(grey, 0, 1, cv2.THRESH_BINARY | cv2.THRESH_OTSU)
    distance = cv2.distanceTransform(mask, cv2.DIST_L2, 5)
    window = np.ones((2 * _spacing(radius) + 1,) * 2, np.uint8)
    peaks = (distance == cv2.dilate(distance, window)).view(np.uint8) & mask
    count, markers = cv2.connectedComponents(cv2.dilate(peaks, None))
    markers[mask == 0] = count
    cv2.watershed(cv2.cvtColor(mask * np.uint8(255), cv2.COLOR_GRAY2BGR), markers)
    markers[(markers == count) | (markers < 0)] = 0
    return markers


def segment_with_skimage(image, radius):
    """Blur, Otsu, distance transform, peaks, watershed."""
    smooth = filters.gaussian(image, 1.0)
    mask = smooth > filters.threshold_otsu(smooth)
    distance = ndimage.distance_transform_edt(mask)
    peaks = feature.peak_local_max(distance, min_distance=_spacing(radius), exclude_border=False)
    markers = np.zeros(image.shape, np.int32)
    markers[tuple(peaks.T)] = np.arange(1, len(peaks) + 1)
    return segmentation.watershed(-distance, markers, mask=mask)


def segment_with_paper_baseline(image, radius):
    """Section 5.1 of Restif (2006): isodata, distance, h-domes, watershed on the gradient."""
    mask = image > filters.threshold_isodata(image)
    distance = ndimage.distance_transform_edt(mask)
    height = max(0.15 * radius, 1.0)
    domes = distance - morphology.reconstruction(distance - height, distance)
    markers, count = ndimage.label(mask & (domes >= height - 1e-6), np.ones((3, 3)))
    seeds, _ = ndimage.label(mask & (domes > 0), np.ones((3, 3)))
    markers = seeds * np.isin(seeds, seeds[markers > 0]) if count else markers
    return segmentation.watershed(filters.sobel(image), markers, mask=mask)


def detect_with_bigfish(image, sigma=1.3):
    """`detect_spots` with its automatic threshold."""
    from bigfish import detection

    with np.errstate(divide="ignore"):  # it takes the logarithm of counts that reach 0
        return detection.detect_spots(
            image, log_kernel_size=(sigma, sigma), minimum_distance=(sigma, sigma)
        )


def segment_tissue_with_skimage(image):
    """The steps of the clustering method, as the paper has them."""
    from sklearn.cluster import KMeans

    gradient = ndimage.morphological_gradient(image, 3)
    regions = segmentation.watershed(gradient)
    area, total, squares = (
        np.bincount(regions.ravel(), image.ravel().astype(float) ** n)[1:] for n in range(3)
    )
    mean = total / area
    features = np.stack([mean, np.sqrt(np.maximum(squares / area - mean**2, 0))], axis=1)
    means = KMeans(4, random_state=0).fit((features - features.mean(axis=0)) / features.std(axis=0))
    mask = np.append(False, means.labels_ == means.cluster_centers_.sum(axis=1).argmin())[regions]
    mask = morphology.closing(morphology.opening(mask, morphology.disk(5)), morphology.disk(5))
    inner, outer = (
        morphology.erosion(mask, morphology.disk(2)),
        morphology.erosion(~mask, morphology.disk(4)),
    )
    return measure.label(segmentation.watershed(gradient, 2 * inner + outer) == 2)


def measure_with_skimage(image, labels):
    properties = [
        "centroid",
        "bbox",
        "area",
        "perimeter",
        "eccentricity",
        "solidity",
        "intensity_mean",
    ]
    return measure.regionprops_table(labels, image, properties)


def segment_with_cucim(image, radius):
    """The nearest that library calls come on a GPU. Neither library has a watershed, so each
    pixel goes to its nearest peak."""
    import cupy
    from cucim.core.operations.morphology import distance_transform_edt
    from cucim.skimage import filters as gpu_filters
    from cucim.skimage.measure import label
    from cupyx.scipy import ndimage as gpu_ndimage

    smooth = gpu_filters.gaussian(image.astype(cupy.float32), sigma=1.0)
    mask = smooth > gpu_filters.threshold_otsu(smooth)
    distance = distance_transform_edt(mask)
    peaks = mask & (distance == gpu_ndimage.maximum_filter(distance, 2 * _spacing(radius) + 1))
    y, x = distance_transform_edt(~peaks, return_distances=False, return_indices=True)
    return label(peaks)[y, x] * mask


def detect_with_cupy(image, sigma=1.3):
    """Maxima of the Laplacian of Gaussian, five robust sigmas high."""
    import cupy
    from cupyx.scipy import ndimage as gpu_ndimage

    band = -gpu_ndimage.gaussian_laplace(image.astype(cupy.float32), sigma)
    floor = 5 * 1.4826 * cupy.median(cupy.abs(band[::8, ::8]))
    return cupy.argwhere((band == gpu_ndimage.maximum_filter(band, 3)) & (band > floor)).get()

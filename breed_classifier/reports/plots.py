"""Graphs of the class distribution, the training history and the predictions."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from breed_classifier.common.class_names import get_class_nouns
from breed_classifier.data.dataset import SplitDataset
from breed_classifier.evaluation.metrics import compute_calibration_error, compute_reliability_bins
from breed_classifier.evaluation.predictions import LabeledPredictions
from breed_classifier.reports.plot_style import (
    BLUE,
    GRAY,
    GREEN,
    ORANGE,
    Plot,
    create_figure,
    plot_bar_chart,
    set_fraction_axis,
    set_row_labels,
    truncate_labels,
)

MAX_ROW_COUNT = 120  # with more classes, a graph shows only the extremes
_MAX_ANNOTATED_CLASS_COUNT = 60  # a larger confusion matrix has no numbers in its cells
_SPLIT_STYLES = {
    "train": ("Training", BLUE),
    "val": ("Validation", ORANGE),
    "test": ("Test", GREEN),
}
_METRIC_LABELS = {
    "accuracy": "Top-1 accuracy",
    "top3_accuracy": "Top-3 accuracy",
    "macro_f1": "Macro F1",
    "weighted_f1": "Weighted F1",
    "macro_precision": "Macro precision",
    "macro_recall": "Macro recall",
}


def get_run_plots(
    predictions: LabeledPredictions, dataset: SplitDataset | None, history: pd.DataFrame | None
) -> dict[str, Plot]:
    """Map each documented file name to its graph. Two graphs need a run."""
    plots: dict[str, Plot] = {
        "confusion_matrix.png": partial(plot_confusion_matrix, predictions, normalize=False),
        "confusion_matrix_normalised.png": partial(plot_confusion_matrix, predictions, True),
        "per_class_f1.png": partial(plot_per_class_f1, predictions),
        "per_class_precision_recall.png": partial(plot_precision_and_recall, predictions),
        "metrics_summary.png": partial(plot_metrics_summary, predictions),
        "top_bottom_classes.png": partial(plot_best_and_worst_classes, predictions),
        "reliability_diagram.png": partial(plot_reliability_diagram, predictions),
    }
    if dataset is not None:
        plots["dataset_distribution.png"] = partial(plot_class_distribution, dataset)
    if history is not None:
        plots["training_curves.png"] = partial(plot_training_curves, history)
    return plots


def _select_extremes(table: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Return at most `MAX_ROW_COUNT` rows, and a title suffix that reports any omission."""
    if len(table) <= MAX_ROW_COUNT:
        return table, ""
    count = MAX_ROW_COUNT // 2
    extremes = pd.concat([table.head(count), table.tail(count)])
    return extremes, f" (first and last {count} of {len(table)})"


def _rank_classes(predictions: LabeledPredictions) -> pd.DataFrame:
    """Return the metrics of the classes with support, indexed by name, by descending F1."""
    table = pd.DataFrame.from_dict(predictions.compute_metrics()["per_class"], orient="index")
    table = table[table["support"] > 0]
    return table.sort_values(["f1", "support"], ascending=False, kind="stable")


def plot_class_distribution(dataset: SplitDataset) -> Figure:
    counts = pd.DataFrame(
        {
            split: np.bincount(dataset.get_split(split)["index"], None, len(dataset.class_names))
            for split in _SPLIT_STYLES
        },
        index=dataset.class_names,
    )
    order = np.argsort(-counts.sum(axis=1).to_numpy(), kind="stable")
    table, suffix = _select_extremes(counts.iloc[order])
    figure = create_figure(6.5, 2 + 0.19 * len(table))
    axes = figure.subplots()
    positions, totals = set_row_labels(axes, list(table.index)), np.zeros(len(table), int)
    for split, (label, color) in _SPLIT_STYLES.items():
        if table[split].any():
            bars = axes.barh(positions, table[split], 0.72, totals, color=color, label=label)
            totals = totals + table[split].to_numpy()
    axes.bar_label(bars, totals, padding=3, fontsize=8)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    noun = get_class_nouns(dataset.class_names)[0]
    title = f"{counts.to_numpy().sum():,} photos by {noun}{suffix}"
    axes.set(title=title, xlabel="Photos", xlim=(0, 1.1 * totals.max()))
    figure.legend(loc="outside lower center", ncols=3)
    return figure


def plot_confusion_matrix(predictions: LabeledPredictions, normalize: bool) -> Figure:
    """Plot counts, or fractions of each row, for the classes with the most errors."""
    counts = predictions.compute_confusion_matrix()
    error_counts = counts.sum(0) + counts.sum(1) - 2 * counts.diagonal()
    indices = np.sort(np.argsort(-error_counts, kind="stable")[:MAX_ROW_COUNT])
    values = counts / counts.sum(1, keepdims=True).clip(1) if normalize else counts
    values = values[np.ix_(indices, indices)]
    labels = truncate_labels(predictions.class_names[index] for index in indices)
    noun = get_class_nouns(predictions.class_names)[0]

    is_annotated = len(labels) <= _MAX_ANNOTATED_CLASS_COUNT
    cell_size, font_size = (0.19, 9) if is_annotated else (0.13, 7)
    side_length = 3.4 + 0.06 * max(map(len, labels)) + cell_size * len(labels)
    figure = create_figure(side_length + 0.8, side_length)
    axes = figure.subplots()
    norm = PowerNorm(1, 0, 1) if normalize else PowerNorm(0.5, 0, values.max())
    colorbar = figure.colorbar(axes.imshow(values, cmap="Blues", norm=norm), shrink=0.6)
    colorbar.set_label(f"Share of the true {noun}'s photos" if normalize else "Photos")
    colorbar.locator = MaxNLocator(5, integer=not normalize)
    if normalize:
        colorbar.formatter = PercentFormatter(1)
    rotation = 90 if len(labels) > 3 or max(map(len, labels)) > 10 else 0
    axes.set_xticks(range(len(labels)), labels, rotation=rotation, fontsize=font_size)
    axes.set_yticks(range(len(labels)), labels, fontsize=font_size)
    if is_annotated:
        numbers = np.rint(100 * values).astype(int) if normalize else values
        _draw_cell_numbers(axes, numbers, is_dark=np.asarray(norm(values)) > 0.55)
    title = "Confusion matrix, % of each row" if normalize else "Confusion matrix"
    if len(labels) < len(counts):
        title += f" (the {len(labels)} most confused)"
    axes.set(title=title, xlabel=f"Predicted {noun}", ylabel=f"True {noun}")
    axes.spines[:].set_visible(True)
    return figure


def _draw_cell_numbers(axes: Axes, numbers: np.ndarray, is_dark: np.ndarray) -> None:
    size = 6.5 if len(numbers) > 12 else 10
    for row, column in np.argwhere(numbers).tolist():
        text, color = str(numbers[row, column]), "white" if is_dark[row, column] else "black"
        axes.text(
            column, row, text, ha="center", va="center", color=color, size=size, in_layout=False
        )


def plot_per_class_f1(predictions: LabeledPredictions) -> Figure:
    ranking = _rank_classes(predictions)
    table, suffix = _select_extremes(ranking)
    title = f"F1 by {get_class_nouns(predictions.class_names)[0]}{suffix}"
    figure = plot_bar_chart(title, "F1", table["f1"].to_dict(), "{:.2f}".format)
    axes, macro_f1 = figure.axes[0], ranking["f1"].mean()
    set_fraction_axis(axes)
    label = f"Macro F1 {macro_f1:.3f}"
    axes.axvline(macro_f1, color=ORANGE, linestyle="--", label=label, zorder=0.9)
    figure.legend(loc="outside lower center")
    return figure


def plot_precision_and_recall(predictions: LabeledPredictions) -> Figure:
    table, suffix = _select_extremes(_rank_classes(predictions))
    figure = create_figure(6.5, 2 + 0.21 * len(table))
    axes = figure.subplots()
    positions = np.array(set_row_labels(axes, list(table.index)))
    axes.barh(positions - 0.19, table["precision"], 0.38, color=BLUE, label="Precision")
    axes.barh(positions + 0.19, table["recall"], 0.38, color=ORANGE, label="Recall")
    title = f"Precision and recall by {get_class_nouns(predictions.class_names)[0]}{suffix}"
    axes.set(title=title, xlabel="Score", xlim=(0, 1))
    figure.legend(loc="outside lower center", ncols=2)
    return figure


def plot_metrics_summary(predictions: LabeledPredictions) -> Figure:
    metrics = predictions.compute_metrics()
    lower, upper = metrics["accuracy_interval"]
    title = (
        f"Scores on {metrics['photos']:,} photos\n"
        f"(top-1's 95% interval: {lower:.3f} to {upper:.3f})"
    )
    values = {label: metrics[key] for key, label in _METRIC_LABELS.items()}
    figure = plot_bar_chart(title, "Score", values, "{:.3f}".format)
    set_fraction_axis(figure.axes[0])
    return figure


def plot_best_and_worst_classes(predictions: LabeledPredictions) -> Figure:
    ranking = _rank_classes(predictions)
    count = min(10, (len(ranking) + 1) // 2)
    figure = create_figure(9, 1.6 + 0.28 * count)
    panels = (("Best", ranking.head(count), GREEN), ("Worst", ranking.tail(count)[::-1], ORANGE))
    for axes, (title, table, color) in zip(figure.subplots(1, 2), panels, strict=True):
        bars = axes.barh(set_row_labels(axes, list(table.index)), table["f1"], 0.72, color=color)
        texts = [f"{row.f1:.2f} (n={row.support})" for row in table.itertuples()]
        axes.bar_label(bars, texts, padding=3, fontsize=8)
        set_fraction_axis(axes)
        axes.set(title=f"{title} {count} by F1", xlabel="F1 (n: photos scored)", xlim=(0, 1.35))
    return figure


def plot_reliability_diagram(predictions: LabeledPredictions) -> Figure:
    confidences, is_correct = predictions.probabilities.max(1), predictions.is_correct
    bins = compute_reliability_bins(confidences, is_correct)
    figure = create_figure(5, 4.8)
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], "--", color=GRAY, label="Perfect calibration")
    axes.plot(bins[:, 0], bins[:, 1], "o-", color=BLUE, label="This model (with photo counts)")
    for confidence, accuracy, count in bins:
        point = (confidence, accuracy)
        axes.annotate(f"{count:.0f}", point, (-4, 7), "data", "offset points", ha="right", size=8)
    error = compute_calibration_error(confidences, is_correct)
    axes.set(title=f"Reliability (calibration error {error:.3f})")
    axes.set(xlabel="Confidence claimed", xlim=(0, 1.03))
    axes.set(ylabel="Share that is right", ylim=(-0.03, 1.08))
    axes.grid()
    figure.legend(loc="outside lower center", ncols=2)
    return figure


def plot_training_curves(history: pd.DataFrame) -> Figure:
    figure = create_figure(9, 3.8)
    frozen_epoch_count = (history["phase"] == "frozen").sum()
    curves = (("train", BLUE, "Training (augmented)"), ("val", ORANGE, "Validation"))
    for axes, metric in zip(figure.subplots(1, 2), ("loss", "accuracy"), strict=True):
        if frozen_epoch_count:
            end = frozen_epoch_count + 0.5
            axes.axvspan(0.5, end, color="#eeeeee", label="Frozen phase", zorder=0)
        for split, color, label in curves:
            if (values := history[f"{split}_{metric}"]).notna().any():  # a refit has no validation
                axes.plot(history["epoch"], values, ".-", color=color, label=label)
        axes.set(title=metric.capitalize(), xlabel="Epoch")
        axes.set_xlim(0.5, history["epoch"].max() + 0.5)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(axis="y")
    figure.axes[0].set_ylabel("Training: all terms; validation: cross-entropy", fontsize=8)
    figure.axes[1].set_ylabel("Top-1")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure

"""A small training script to try compiletui on. Like many real ones, it waits for its loader."""

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Spectrograms(Dataset):
    """Noisy tones in ten pitches. Each is turned into a spectrogram when it is loaded."""

    def __len__(self) -> int:
        return 16_000

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        pitch = index % 10
        noise = np.random.default_rng(index).normal(size=32_768)
        sound = np.sin(np.arange(32_768) * (pitch + 1) / 4) + noise
        spectrum = np.abs(np.fft.rfft(sound.reshape(-1, 512)))
        return torch.from_numpy(np.log1p(spectrum).mean(axis=0)).float(), pitch


def main() -> None:
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    loader = DataLoader(Spectrograms(), batch_size=16, shuffle=True)
    model = nn.Sequential(
        nn.Linear(257, 1024), nn.GELU(), nn.Linear(1024, 1024), nn.GELU(), nn.Linear(1024, 10)
    ).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    for epoch in range(3):
        for inputs, labels in loader:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(inputs.to(device)), labels.to(device))
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: loss {loss.item():.4f}")


if __name__ == "__main__":
    main()

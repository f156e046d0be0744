"""The live viewer of ns-train and ns-viewer: Nerfstudio's, paced for a CPU. Imported only when one starts."""
